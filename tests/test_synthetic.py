import json
from dataclasses import asdict
from itertools import combinations

import numpy as np
import openslide
import pandas as pd
import pytest
import shapely
from pydantic import ValidationError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

from lungtmb.synthetic.cases import TUMOR_PATTERNS, cohort_truth
from lungtmb.synthetic.generate import RATERS, annotate, write_cohort
from lungtmb.synthetic.layout import Layout, plan_layout
from lungtmb.synthetic.patterns import PATTERNS, paint
from lungtmb.synthetic.scanner import SCANNER_UM_PER_PX, write_svs
from lungtmb.synthetic.settings import SyntheticSettings
from lungtmb.synthetic.sketch import DYE_DENSITIES

SMALL = {
    "seed": 0,
    "cases": 10,
    "annotated_cases": 6,
    "external_cases": 2,
    "sites": 3,
    "slide_um": 448,
}


def settings(**changes):
    return SyntheticSettings(**SMALL | changes)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


def read_level(slide, level):
    region = slide.read_region((0, 0), level, slide.level_dimensions[level])
    return np.asarray(region.convert("RGB")).astype(int)


def polygons(geojson):
    return [shapely.geometry.shape(feature["geometry"]) for feature in geojson["features"]]


def labels_at(geojson, x, y):
    labels = np.full(x.shape, "", object)
    for feature, polygon in zip(geojson["features"], polygons(geojson), strict=True):
        labels[shapely.contains_xy(polygon, x, y)] = feature["properties"]["classification"]["name"]
    return labels


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LUNGTMB_WORK", str(tmp_path_factory.mktemp("work")))
        write_cohort(folder, settings())
    return folder


@pytest.fixture(scope="module")
def population():
    cases = cohort_truth(settings(cases=3000, external_cases=0, sites=30))
    table = pd.DataFrame([asdict(case) | case.tissue_shares for case in cases])
    patterns = list(TUMOR_PATTERNS)
    table[patterns] = table[patterns].div(table[patterns].sum(axis=1), axis=0)
    return table


@pytest.mark.slow
def test_tables_describe_the_slides_on_disk(cohort):
    clinical = pd.read_csv(cohort / "clinical.csv", index_col="case_id")
    slides = pd.read_csv(cohort / "slide_list.csv")
    assert list(clinical) == ["site", "age", "sex", "stage", "smoking", "mutation_count"]
    assert sorted(slides.slide) == sorted(path.name for path in (cohort / "slides").iterdir())
    assert set(slides.case_id) == set(clinical.index)
    external = clinical.index.isin(slides.case_id[slides.source == "synthetic_external"])
    assert (external.sum(), (~external).sum()) == (2, 10)
    assert clinical.mutation_count[external].isna().all()
    assert set(clinical.site[external]).isdisjoint(clinical.site[~external])
    assert "synthetic" in (cohort / "README.txt").read_text()


@pytest.mark.slow
def test_openslide_reads_aperio_pyramids_of_pink_tissue_on_grey_glass(cohort):
    slides = [openslide.OpenSlide(path) for path in (cohort / "slides").iterdir()]
    assert {slide.properties["openslide.objective-power"] for slide in slides} == {"20", "40"}
    assert len({slide.dimensions for slide in slides}) > 1
    for slide in slides:
        assert slide.properties["openslide.vendor"] == "aperio"
        assert "synthetic" in slide.properties["openslide.comment"]
        assert slide.level_downsamples == (1, 4, 16)
        side_um = np.sqrt(np.prod(slide.dimensions)) * float(slide.properties["openslide.mpp-x"])
        assert side_um == pytest.approx(SMALL["slide_um"], rel=0.11)
        glass = slide.read_region((0, 0), 0, (1, 1)).getpixel((0, 0))[:3]
        assert min(glass) > 235 and np.ptp(glass) < 4
        rgb = read_level(slide, 2)
        assert 0.4 < np.mean(rgb[..., 0] > rgb[..., 1] + 15) < 0.8


@pytest.mark.parametrize("um_per_px", SCANNER_UM_PER_PX)
def test_every_level_puts_a_mark_at_its_physical_place(tmp_path, um_per_px):
    rgb = np.full((601, 803, 3), 255, np.uint8)
    rgb[400:480, 600:680] = 0
    write_svs(tmp_path / "mark.svs", rgb, 0.5, um_per_px)
    slide = openslide.OpenSlide(tmp_path / "mark.svs")
    assert float(slide.properties["openslide.mpp-x"]) == um_per_px
    for level, downsample in enumerate(slide.level_downsamples):
        ink = 255 - read_level(slide, level)[..., 1]
        centre_px = [
            np.average(axis + 0.5, weights=ink * (ink > 8)) for axis in np.indices(ink.shape)
        ]
        assert np.multiply(centre_px, downsample * um_per_px) == pytest.approx([220, 320], abs=1)


@pytest.mark.slow
def test_each_rater_outlines_the_tissue_of_every_annotated_slide(cohort):
    slide_ids = [i for case in cohort_truth(settings()) if case.annotated for i in case.slide_ids]
    for rater in RATERS:
        files = list((cohort / "annotations" / rater).iterdir())
        assert sorted(file.stem for file in files) == sorted(slide_ids)
        for file in files:
            geojson = json.loads(file.read_text())
            assert all(shapely.is_valid(polygons(geojson)))
            assert not any(a.intersects(b) for a, b in combinations(polygons(geojson), 2))
            green = read_level(openslide.OpenSlide(cohort / "slides" / f"{file.stem}.svs"), 2)[
                ..., 1
            ]
            y, x = (np.indices(green.shape) + 0.5) * 16
            labels = labels_at(geojson, x, y)
            assert np.median(green[labels == ""]) > 235
            assert np.mean(labels[green < 200] != "") > 0.85


@pytest.mark.slow
def test_raters_mostly_agree_and_reach_consensus_on_every_class():
    rng = np.random.default_rng(0)
    y, x = np.mgrid[0:900:16, 0:900:16].reshape(2, -1)
    cells = []
    for case in cohort_truth(settings(cases=16, annotated_cases=16, external_cases=0)):
        layout = plan_layout(rng, 768, case.tissue_shares)
        cells += zip(*(labels_at(annotate(rng, layout, 1), x, y) for _ in RATERS), strict=True)
    ratings = np.array([cell for cell in cells if all(cell)])
    assert 0.7 < fleiss_kappa(aggregate_raters(ratings)[0]) < 0.87
    assert {first for first, second, third in ratings if first == second == third} == set(PATTERNS)


@pytest.mark.slow
def test_slides_hold_their_cases_tumour_share(population):
    rng = np.random.default_rng(0)
    for shares in population.tissue_shares[:100]:
        layout = plan_layout(rng, 448, shares)
        areas = shapely.area(layout.regions)
        tumor_share = areas[np.isin(layout.labels, TUMOR_PATTERNS)].sum() / areas.sum()
        assert tumor_share > 0.4
        assert tumor_share == pytest.approx(sum(shares[name] for name in TUMOR_PATTERNS), abs=0.12)


@pytest.mark.parametrize("label", PATTERNS)
def test_atypia_darkens_tumour_and_nothing_else(label):
    layout = Layout(np.array([128.0, 128.0]), np.array([shapely.box(0, 0, 128, 128)]), [label])
    bland, atypical = (
        paint(np.random.default_rng(0), layout, atypia, DYE_DENSITIES) for atypia in (0.2, 0.8)
    )
    if label in TUMOR_PATTERNS:
        assert np.mean(atypical[..., 0] < 110) > 2 * np.mean(bland[..., 0] < 110)
    else:
        assert np.array_equal(bland, atypical)


@pytest.mark.slow
def test_counts_straddle_both_thresholds(population):
    assert 0.29 < np.mean(population.mutation_count >= 323) < 0.36
    assert 0.46 < np.mean(population.mutation_count >= 200) < 0.54


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "expected_auc"),
    [
        (["smoking", "stage", "age", "sex"], 0.68),
        (["smoking", *PATTERNS], 0.84),
        (["atypia", "solid"], 0.85),
        (["smoking", "atypia", *PATTERNS], 0.93),
        (["site"], 0.55),  # chance, plus the optimism of fitting 30 sites
    ],
)
def test_true_features_predict_high_tmb_as_designed(population, features, expected_auc):
    inputs = scale(pd.get_dummies(population[features]).astype(float))
    high = population.mutation_count >= 323
    scores = LogisticRegression().fit(inputs, high).decision_function(inputs)
    assert roc_auc_score(high, scores) == pytest.approx(expected_auc, abs=0.03)


@pytest.mark.slow
def test_one_thread_writes_the_same_bytes(cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("LUNGTMB_THREADS", "1")
    write_cohort(tmp_path / "again", settings())
    assert contents(tmp_path / "again") == contents(cohort)


@pytest.mark.slow
def test_more_cases_leave_earlier_ones_unchanged(cohort, tmp_path):
    write_cohort(tmp_path / "again", settings(cases=2, annotated_cases=2, external_cases=1))
    larger = contents(cohort)
    for name, content in contents(tmp_path / "again").items():
        if name.endswith(".csv"):
            assert set(content.splitlines()) < set(larger[name].splitlines())
        else:
            assert content == larger[name]


@pytest.mark.slow
def test_another_seed_draws_other_slides(cohort, tmp_path):
    write_cohort(tmp_path, settings(seed=1, cases=1, annotated_cases=0, external_cases=0))
    name = "slides/SYNTH-0001-DX1.svs"
    assert (tmp_path / name).read_bytes() != (cohort / name).read_bytes()


@pytest.mark.parametrize(
    ("name", "value"), [("annotated_cases", 11), ("slide_um", 9), ("sites", 0)]
)
def test_impossible_settings_are_refused_by_name(name, value):
    with pytest.raises(ValidationError, match=name):
        settings(**{name: value})
