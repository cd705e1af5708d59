"""The report's wording, its files, and its choice of examples."""

import csv
from functools import partial
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import pdist
from shapely import LineString, Point
from sklearn import metrics as sklearn_metrics

from lungtmb.evaluation.question import PlannedTest
from lungtmb.pipeline.stage import NotRun
from lungtmb.report import provenance
from lungtmb.report.blocks import Note, Picture, Section, Table, folded
from lungtmb.report.charts import MOST_CURVES, Curve, forest, roc_panels
from lungtmb.report.columns import parts
from lungtmb.report.nested import nested_finding
from lungtmb.report.page import save_table, write_report
from lungtmb.report.panels import STYLE, Panels
from lungtmb.report.plot_files import confusion_shares, roc_points
from lungtmb.report.slides import richest_regions, varied_slides
from lungtmb.report.summary import primary_finding
from lungtmb.report.wording import NamedTarget, auc_estimate, estimate, interval, p_value
from lungtmb.slides.annotations.labels import UNLABELLED
from lungtmb.slides.drawing import tissue_alone
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.roc import roc_curve
from tests.studies import git

USER_TEXT = r"<script>x</script> & $\frac$ {{ 7 }}"
TMB = NamedTarget()
PRIMARY = PlannedTest(model="lungcnn_tmb", baseline="clinical")


def tmb_metrics(difference, p):
    counts, interval = {"cases": 80, "high": 30}, difference.to_json() | {"level": 0.9}
    return {
        "clinical": {"test": {"auc": Estimate(0.6, 0.5, 0.7).to_json(), **counts}},
        "lungcnn_tmb": {"test": {"auc": Estimate(0.7, 0.6, 0.8).to_json(), **counts}},
        "paired_tests": {
            "lungcnn_tmb_vs_clinical": {"test": {"test_interval": interval, "p": p, **counts}}
        },
    }


def test_a_significant_primary_test_is_stated_with_its_evidence():
    text = primary_finding(tmb_metrics(Estimate(0.1, 0.03, 0.2), 0.004), TMB, PRIMARY)
    assert "better than the clinical model" in text
    assert "80 held-out cases (30 TMB-high)" in text
    assert text.endswith("0.10 [90%: 0.03, 0.20], one-sided p = 0.004.")


def test_another_target_takes_the_place_of_tmb_in_every_name():
    text = primary_finding(
        tmb_metrics(Estimate(0.1, 0.03, 0.2), 0.004), NamedTarget(column="EGFR"), PRIMARY
    )
    assert "(30 EGFR-positive)" in text and "LungCNN-EGFR" in text and "TMB" not in text


def test_models_that_scored_different_cases_are_each_given_their_own():
    metrics = tmb_metrics(Estimate(0.1, 0.03, 0.2), 0.004)
    metrics["clinical"]["test"] |= {"cases": 95, "high": 33}
    text = primary_finding(metrics, TMB, PRIMARY)
    assert "LungCNN-TMB on 80 held-out cases (30 TMB-high)" in text
    assert "clinical model on 95 held-out cases (33 TMB-high). On the 80 that both" in text


def test_a_test_without_a_baseline_is_stated_against_chance():
    metrics = tmb_metrics(Estimate(0.1, 0.03, 0.2), 0.004)
    interval = Estimate(0.6, 0.503, 0.69).to_json() | {"level": 0.9}
    metrics["clinical"]["test"] |= {"p": 0.04, "test_interval": interval}
    text = primary_finding(metrics, TMB, PlannedTest(model="clinical"))
    assert "better than chance" in text
    assert text.endswith("the AUC was 0.60 [90%: 0.503, 0.69], one-sided p = 0.040.")


@pytest.mark.parametrize("p", [0.05, 0.9])
def test_a_test_that_is_not_significant_claims_neither_gain_nor_equality(p):
    text = primary_finding(tmb_metrics(Estimate(0.1, -0.05, 0.2), p), TMB, PRIMARY)
    assert text.startswith("The primary test did not show")
    assert "better" not in text
    assert "does not show that the two are equally good" in text


@pytest.mark.parametrize(("low", "doubted"), [(-0.08, True), (0.01, False), (None, False)])
def test_the_summary_says_when_cross_validation_leaves_a_gain_in_doubt(low, doubted):
    gain = Estimate(0.09, low, 0.26) if low else Estimate(0.09, None, None, "too few sites")
    design = {"by_site": True, "sites": 9, "folds": 5, "repeats": 2, "held_out_cases": 0}
    nested = design | {
        "models": {"hybrid": {"cases": 80, "auc": Estimate(0.7, 0.6, 0.8).to_json()}},
        "paired": {"hybrid_vs_clinical": {"cases": 80, "auc_difference": gain.to_json()}},
    }
    question = SimpleNamespace(reference="clinical")
    tmb = SimpleNamespace(nested=nested, lead="hybrid", models={}, question=question, target=TMB)
    (text,) = nested_finding(tmb)
    assert ("does not rule out that the two are equally good" in text) == doubted


def test_a_missing_primary_test_gives_its_reason():
    metrics = tmb_metrics(Estimate.undefined("one class"), None)
    assert (
        primary_finding(metrics, TMB, PRIMARY)
        == "The primary test could not be computed: one class."
    )
    metrics["lungcnn_tmb"] = {"not_run": "no slides"}
    assert primary_finding(metrics, TMB, PRIMARY).endswith(
        "needs the model LungCNN-TMB: no slides."
    )
    del metrics["lungcnn_tmb"]
    assert "lacks its inputs" in primary_finding(metrics, TMB, PRIMARY)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (Estimate(0.714, -1e-17, 0.8), "0.71 [0.00, 0.80]"),
        (Estimate(0.7, 0.6, 0.8, degenerate_draws=3), "0.70 [0.60, 0.80] (3 draws dropped)"),
        (Estimate(0.7, reason="no interval: one slide"), "0.70 (no interval: one slide)"),
        (Estimate(1.0, 1.0, 1.0), "1.00 (no interval: every resample gives this)"),
        (Estimate.undefined("one class"), "n/a: one class"),
    ],
)
def test_an_estimate_shows_why_any_part_is_missing(given, text):
    assert estimate(given.to_json()) == text


def test_rounding_brings_no_end_of_an_interval_to_the_value_of_no_effect():
    assert interval(0.0004, 0.2) == "[0.0004, 0.20]"
    assert interval(-0.2, -0.003) == "[\N{MINUS SIGN}0.20, \N{MINUS SIGN}0.003]"
    assert interval(0, 0.2) == "[0.00, 0.20]"
    assert interval(1.004, 2, null=1) == "[1.004, 2.00]"
    assert auc_estimate(Estimate(0.6, 0.4998, 0.7).to_json()) == "0.60 [0.4998, 0.70]"


def test_rounding_makes_no_p_zero_and_none_cross_the_level():
    assert [p_value(p, "") for p in (1 / 10001, 50 / 1001)] == ["0.0001", "0.04995"]


def test_an_arm_that_did_not_run_becomes_a_note_in_plain_sight():
    def blocks(*before):
        yield from before
        raise NotRun("no slides")

    note = Note("Maps: not run (no slides).")
    assert folded("Maps", blocks()) == note
    assert folded("Maps", blocks("first")) == Section("Maps", ["first", note])


def written(folder, source, auc=0.7, in_study=False):
    folder.mkdir(exist_ok=True)
    text = pd.DataFrame({USER_TEXT: [USER_TEXT]})
    aucs = pd.DataFrame([{"model": "m", "subset": "test", **vars(Estimate(auc, 0.6, 0.8))}])
    chart = partial(forest, aucs.assign(cases=80, label=USER_TEXT, title="Test", text="0.70"))
    blocks = [
        USER_TEXT,
        Note(USER_TEXT),
        Section(USER_TEXT, [Table("text", USER_TEXT, USER_TEXT, text, text)]),
        Picture("forest", USER_TEXT, USER_TEXT, chart, has_narrow=True),
    ]
    write_report([Section("Summary", blocks)], source, TMB, folder, in_study=in_study)
    return {path.name: path.read_text() for path in folder.rglob("*.*")}


def test_users_text_stays_text_on_the_page_and_in_figures(tmp_path):
    files = written(tmp_path, USER_TEXT)
    assert "<script" not in files["report.html"]
    assert r"&lt;script&gt;x&lt;/script&gt; &amp; $\frac$ {{ 7 }}" in files["report.html"]
    assert USER_TEXT in ElementTree.fromstring(files["forest.svg"]).itertext()


@pytest.mark.parametrize("source", ["synthetic", "tcga"])
def test_every_file_says_research_only_and_whether_it_is_synthetic(tmp_path, source):
    files = written(tmp_path, source)
    assert set(files) == {"report.html", "forest.svg", "text.csv"}
    for text in files.values():
        assert "Research use only" in text
        assert ("SYNTHETIC DATA" in text) == (source == "synthetic")


def test_a_figure_bears_its_title_and_the_notice_has_a_line_to_itself(tmp_path):
    def chart():
        panels = Panels(1, 1, 3, 2)
        (panels.legend["a legend as wide as the figure is"],) = panels.plots[0].plot([0, 1], "k")
        return panels

    pictures = [
        Picture("plot", "Title", "", partial(chart), None, format, "323 or more")
        for format in ("png", "svg")
    ]
    write_report([Section("Summary", pictures)], "tcga", TMB, tmp_path)
    texts = (tmp_path / "figures/plot.svg").read_text()
    assert "Title" in texts and "323 or more" in texts
    pixels = np.asarray(Image.open(tmp_path / "figures/plot.png").convert("RGB"), int)
    is_red = pixels[..., 0] - pixels[..., 2] > 60
    is_black = pixels.max(axis=2) < 120
    assert np.flatnonzero(is_red.any(axis=1)).min() > np.flatnonzero(is_black.any(axis=1)).max()


def test_the_same_results_give_the_same_files(tmp_path):
    assert written(tmp_path / "first", "tcga") == written(tmp_path / "second", "tcga")


def test_a_stored_figure_serves_until_its_numbers_or_its_notice_change(tmp_path, monkeypatch):
    monkeypatch.setenv("LUNGTMB_WORK", str(tmp_path / "work"))
    stored = []
    for source, auc in [("tcga", 0.7), ("tcga", 0.7), ("tcga", 0.7001), ("synthetic", 0.7)]:
        fresh = written(tmp_path / "fresh", source, auc)
        assert written(tmp_path / "study", source, auc, in_study=True) == fresh
        stored.append(len(list(tmp_path.glob("work/figures/*/"))))
    assert stored == [1, 1, 2, 3]


def test_a_stored_figure_is_not_that_of_other_code_with_the_same_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("LUNGTMB_WORK", str(tmp_path / "work"))
    drawn = set()
    for chart in (one_plot, two_plots):
        sections = [Section("Summary", [Picture("plot", "Title", "", partial(chart))])]
        write_report(sections, "tcga", TMB, tmp_path, in_study=True)
        drawn.add((tmp_path / "figures/plot.svg").read_bytes())
    assert len(drawn) == 2


def one_plot():
    return Panels(1, 1, 1, 1)


def two_plots():
    return Panels(2, 1, 1, 1)


def test_no_text_of_a_plot_meets_another_plot_or_the_edge_of_the_file(tmp_path):
    def chart():
        panels = Panels(3, 2, 2, 1)
        for letters, plot in zip([5, 60, 25], panels.plots, strict=True):
            plot.set_title("W" * letters)
            plot.set_yticks([0.5], ["x" * letters])
        made.append(panels)
        return panels

    made, picture = [], Picture("plot", "W" * 200, "", partial(chart), format="png")
    write_report([Section("Summary", [picture])], "tcga", TMB, tmp_path)
    boxes = [plot.get_tightbbox() for plot in made[0].plots]
    assert [box.count_overlaps(boxes) for box in boxes] == [1, 1, 1]
    pixels = np.array(Image.open(tmp_path / "figures/plot.png").convert("L"))
    pixels[2:-2, 2:-2] = 255
    assert (pixels == 255).all()


@pytest.mark.parametrize("distinct", [1, 2, 6, 1000])
def test_a_roc_curve_has_the_points_of_scikit_learns(distinct):
    rng = np.random.default_rng(distinct)
    labels, scores = rng.integers(2, size=60), rng.integers(distinct, size=60) / distinct
    np.testing.assert_equal(
        roc_curve(labels, scores), sklearn_metrics.roc_curve(labels, scores)[:2]
    )


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", " =1"])
def test_a_spreadsheet_finds_no_formula_but_keeps_negative_numbers(tmp_path, formula):
    save_table(pd.DataFrame({formula: [formula], "value": [-0.5]}), "note", tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            [f"'{formula}", "value", "notice"],
            [f"'{formula}", "-0.5", "note"],
        ]


def test_roc_curves_use_the_cases_that_every_model_scored():
    predictions = pd.DataFrame(
        {
            "high": [False, True, False, True, True],
            "a": [0.1, 0.2, 0.3, 0.4, 0.0],
            "b": [0.1, 0.9, 0.2, 0.8, None],
            "tmb_test": True,
            "unseen_sites": [True, True, False, False, False],
        }
    )
    predictions = pd.concat([predictions] * 4)  # so the unseen sites have too few for a curve
    wanted = {"models": ["a", "b"], "core": ["a", "b"], "subsets": ["test", "unseen_sites"]}
    areas = {
        key: np.trapezoid(curve.sensitivity, curve.false_positive_rate)
        for key, curve in roc_points(predictions, **wanted).groupby(["model", "subset", "cases"])
    }
    assert areas == {("a", "test", 16): 0.75, ("b", "test", 16): 1}
    with pytest.raises(NotRun):
        roc_points(predictions.assign(high=True), **wanted)


@pytest.mark.parametrize("count", [2, 7, MOST_CURVES])
def test_equal_roc_curves_each_show_markers_of_their_own_and_no_point_moves(count):
    points = pd.DataFrame(
        {"false_positive_rate": [0, 0, 0.3, 0.3, 1], "sensitivity": [0, 0.6, 0.6, 1, 1]}
    )
    with matplotlib.style.context(STYLE):
        panels = roc_panels({"Test": [Curve(n, f"_{n}", "0.9", points) for n in range(count)]})
    (axes,), figure = panels.plots, panels.figure
    _, *lines = (line for line in axes.lines if len(line.get_xydata()))
    curves, markers = lines[::2], lines[1::2]
    assert all((curve.get_xydata() == points).all(axis=None) for curve in curves)
    places = np.concatenate([line.get_xydata() for line in markers])
    assert max(LineString(points.to_numpy()).distance(Point(place)) for place in places) < 1e-9
    apart_points = pdist(axes.transData.transform(places)).min() * 72 / figure.dpi
    assert apart_points > markers[0].get_markersize() and len(places) >= 3 * count

    def in_grey(lines):
        return [(line.get_marker(), line.get_markerfacecolor() == "white") for line in lines]

    assert len(set(in_grey(markers))) == count
    assert in_grey(axes.get_legend().legend_handles) == in_grey(markers)


def test_a_table_too_wide_for_a_page_is_split_and_each_part_names_its_rows():
    values = {f"model {number}": "0.70 [0.58, 0.81]" for number in range(25)}
    split = parts(pd.DataFrame({"By": "Site", "Group": ["a", "b"], **values, "Paper": ""}))
    assert len(split) > 3 and {tuple(shown)[:names] for shown, names in split} == {("By", "Group")}
    assert [heading for shown, names in split for heading in shown.columns[names:]] == list(values)


def test_confusion_shares_are_of_the_reference_class():
    counts = pd.DataFrame({"source": "s", "reference": list("aabb"), "cells": [3, 1, 0, 0]})
    np.testing.assert_equal(confusion_shares(counts).share.tolist(), [0.75, 0.25, np.nan, np.nan])


def test_example_slides_cover_the_classes_and_skip_bare_glass():
    cells = pd.DataFrame(
        [[50, 50, 0], [60, 40, 0], [0, 0, 9], [0, 0, 0]], ["mixed", "alike", "rare", "glass"]
    )
    assert varied_slides(cells, 4) == ["mixed", "rare", "alike"]


def test_writing_beside_the_tissue_is_not_shown():
    tissue = np.zeros((10, 20), bool)
    tissue[:, :5] = True
    shown = np.asarray(tissue_alone(Image.new("RGB", (160, 80)), tissue))
    assert (shown[:, :40] == 0).all()
    assert (shown[:, 40:] == 255).all()


def test_a_region_holds_its_class_and_stays_inside_the_slide():
    large, small = np.full((900, 700), UNLABELLED, np.int8), np.full((40, 60), 1, np.int8)
    large[820:, 600:] = 0
    regions = richest_regions([("large", large), ("small", small)])
    assert {index: region.slide_id for index, region in regions.items()} == {0: "large", 1: "small"}
    assert [region.consensus.shape for region in regions.values()] == [(125, 125), (40, 40)]
    assert np.count_nonzero(regions[0].consensus == 0) > 0.95 * 80 * 100


def test_a_class_of_one_patch_gets_a_region_that_holds_it():
    consensus = np.full((900, 700), UNLABELLED, np.int8)
    consensus[601, 402] = 3
    assert 3 in richest_regions([("slide", consensus)])[3].consensus


def test_the_commit_is_that_of_code_and_parameters_not_of_results(tmp_path, monkeypatch):
    def commit(name):
        (tmp_path / name).touch()
        git(tmp_path, "add", name)
        git(tmp_path, "commit", "-m", name)
        return git(tmp_path, "rev-parse", "HEAD")

    monkeypatch.chdir(tmp_path)
    git(tmp_path, "init")
    assert "no Git commit" in provenance.commit()
    first = commit("params.yaml")
    commit("dvc.lock")
    (tmp_path / "notes.txt").touch()
    assert provenance.commit().endswith(f"{first}, with no uncommitted changes.")
    (tmp_path / "params.yaml").write_text("changed: true")
    assert provenance.commit().endswith("with uncommitted changes.")


def test_the_version_is_that_of_the_studys_own_code(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('project.version = "9.9"')
    monkeypatch.setattr(provenance, "CODE_ROOT", tmp_path)
    (table,) = provenance.versions()
    assert table.values.set_index("Software").Version["lungtmb"] == "9.9"
