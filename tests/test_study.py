"""The smoke study, which `lungtmb init` makes and DVC runs, and studies that differ from it."""

import json
import re
import shutil

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.study.profiles import set_params
from tests.studies import NO_SEARCHES, NO_SLIDES, commit, edit, stages_of

pytestmark = pytest.mark.slow

MODELS = {"clinical", "histology", "lungcnn_tmb", "ws_s1", "ws_tmb", "hybrid"}
# WS-S1 then equals its candidate below, which the work store supplies.
SHORTER_TRAINING = {
    "train_histology.fit.rounds": 1,
    "train_weak.fit.rounds": 1,
    "train_weak.fit.steps_per_round": 2,
}


@pytest.fixture
def stages_run(run):
    def repro(study, *targets):
        return re.findall(r"Running stage '(\w+)'", run(study, "dvc", "repro", *targets))

    return repro


def metrics(study, name):
    return read_json(study / "metrics" / f"{name}.json")


def models_run(study):
    return {name for name in MODELS if "not_run" not in metrics(study, "tmb")["primary"][name]}


def test_every_model_is_measured_with_an_interval(smoke):
    predictions = read_frame(smoke / "data/stage_two/predictions.csv")
    for threshold, cases in predictions[predictions.tmb_test].groupby("threshold"):
        cases = cases.dropna()
        for model in MODELS:
            auc = metrics(smoke, "tmb")[threshold][model]["test"]["auc"]
            assert auc["value"] == pytest.approx(roc_auc_score(cases.high, cases[model]))
            assert auc["ci_low"] <= auc["value"] <= auc["ci_high"]
    assert set(predictions.threshold) == {"primary", "secondary"}
    for source in ("synthetic", "synthetic_external"):
        assert metrics(smoke, "histology")[source]["auc"]["mean"]["value"] > 0.7
    assert 0.5 < metrics(smoke, "concordance")["kappa"]["all"]["value"] < 1


def test_training_cases_carry_their_own_folds_score_and_others_the_final_networks(smoke):
    cases = read_frame(smoke / "data/features/cases.csv").dropna(subset="ws_s1")
    logits = read_json(smoke / "data/score_weak/logits.json")
    assert cases.weak_fold.nunique() > 1
    assert cases.weak_fold.isna().equals(cases.held_out)
    members = cases.weak_fold.fillna(2).astype(int)  # two folds, and then the final network
    own = [logits[case][member] for case, member in zip(cases.case_id, members, strict=True)]
    assert cases.ws_s1.tolist() == pytest.approx(own)


def test_every_output_says_synthetic(smoke):
    marked = [*smoke.glob("data/*/status.json"), *smoke.glob("metrics/*.json")]
    assert {read_json(path)["source"] for path in marked} == {"synthetic"}
    assert len(marked) == len(stages_of(smoke)) + 4
    assert {*(read_frame(p).source[0] for p in smoke.glob("data/analyze_tmb/*.csv"))} == {
        "synthetic"
    }


def report_text(study):
    return re.sub(r'src="data:[^"]*"', "", (study / "data/report/report.html").read_text())


def test_the_report_stands_alone_and_names_nobody(smoke, run):
    text = report_text(smoke)
    auc = metrics(smoke, "tmb")["primary"]["lungcnn_tmb"]["test"]["auc"]
    assert "SYNTHETIC DATA" in text
    assert f"{auc['value']:.2f}" in text
    assert not re.search(rf"<script|src=|SYNTH-E?\d{{4}}|{smoke}|\bnan\b", text)
    figures = {path.name for path in smoke.glob("data/report/figures/*")}
    assert {"slide_maps.png", "regions.png", "roc_primary.svg", "forest_secondary.svg"} <= figures
    plots = json.loads(run(smoke, "dvc", "plots", "show", "--json"))
    assert len(plots["data"]) == 4
    assert "errors" not in plots


def test_a_clone_pulls_the_model_and_report_and_is_up_to_date(smoke_copy, run, stages_run):
    run(smoke_copy, "dvc", "remote", "add", "--default", "shelf", smoke_copy.with_name("shelf"))
    commit(smoke_copy)
    run(smoke_copy, "dvc", "push")
    clone = smoke_copy.with_name("clone")
    run(smoke_copy, "git", "clone", ".", clone)

    run(clone, "dvc", "pull")

    docs = [f"data/data_docs/{stage}/index.html" for stage in ("validate", "split")]
    for name in ("data/model/histology/0.weights.h5", "data/report/report.html", *docs):
        assert (clone / name).read_bytes() == (smoke_copy / name).read_bytes()
    assert stages_run(clone) == ["inventory"]
    assert run(clone, "git", "status", "--porcelain") == ""


def test_data_docs_come_back_from_the_cache_and_from_a_rerun_as_they_were(smoke_copy, run):
    def docs():
        folder = smoke_copy / "data/data_docs"
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    first, lock = docs(), (smoke_copy / "dvc.lock").read_text()
    assert b"href=" in first[smoke_copy / "data/data_docs/validate/index.html"]
    for forced in ([], ["--force"]):
        for name in ("validate", "split", "data_docs"):
            shutil.rmtree(smoke_copy / "data" / name)
        output = run(smoke_copy, "dvc", "repro", "--single-item", *forced, "validate", "split")
        assert ("Running stage" in output) == bool(forced)
        assert docs() == first
    assert (smoke_copy / "dvc.lock").read_text() == lock
    for index in smoke_copy.glob("data/data_docs/*/index.html"):
        links = re.findall(r"link_path': '([^']+)'", index.read_text())
        assert links and all((index.parent / link).is_file() for link in links)


def test_the_default_metrics_are_few_and_hold_no_test_result(smoke, run):
    shown = json.loads(run(smoke, "dvc", "metrics", "show", "--json"))[""]["data"]
    assert set(shown) == {"metrics/summary/tmb.json", "metrics/summary/histology.json"}
    aucs = shown["metrics/summary/tmb.json"]["data"]["development_auc"]
    for model in MODELS:
        assert aucs[model] == metrics(smoke, "tmb")["primary"][model]["development"]["auc"]["value"]
    assert shown["metrics/summary/histology.json"]["data"]["calibration_auc"] > 0.7


def test_a_stage_two_or_statistics_parameter_reruns_no_network(smoke_copy, stages_run):
    set_params(smoke_copy, NO_SEARCHES | {"statistics.draws": 150})
    # Both networks, with their tiles, maps and scores, lie upstream of this target.
    assert stages_run(smoke_copy, "stage_two") == ["check", "inventory", "stage_two"]


def test_search_and_titration_run_when_asked_and_the_search_sees_no_test_case(
    smoke_copy, run_stages
):
    changes = {
        "search.folds": 2,
        "search.histology": [
            {"fit.learning_rate": 1e-9, "fit.rounds": 1, "fit.steps_per_round": 2}
        ],
        "search.weak": [{"fit.rounds": 1}],
        "titration.shares": [0.01, 1],
    }
    set_params(smoke_copy, changes)
    cases = read_frame(smoke_copy / "data/split/cases.csv")
    # With the held-out slides and the work store out of reach, touching one would fail.
    without_stores = shutil.ignore_patterns("local", ".dvc")
    hidden = shutil.copytree(smoke_copy, smoke_copy.with_name("hidden"), ignore=without_stores)
    set_params(hidden, SHORTER_TRAINING)
    for case in cases.case_id[cases.held_out]:
        for slide in hidden.glob(f"data/synthesize/slides/{case}-*"):
            slide.unlink()
    for stage in ("search_histology", "search_weak"):
        run_stages(hidden, stage)
        shutil.copytree(hidden / "data" / stage, smoke_copy / "data" / stage, dirs_exist_ok=True)
    as_set, untrained = read_frame(hidden / "data/search_histology/aucs.csv").value
    assert as_set > max(0.85, untrained + 0.15)
    assert read_frame(hidden / "data/search_weak/aucs.csv").ci_low.count() == 2

    run_stages(smoke_copy, "titration", "report")
    assert "fit.rounds: 1" in report_text(smoke_copy)
    aucs = read_frame(smoke_copy / "data/titration/aucs.csv").set_index(["share", "subset"])
    whole = metrics(smoke_copy, "tmb")["primary"]["ws_s1"]["development"]["auc"]["value"]
    assert aucs.value[1, "development"] == pytest.approx(whole, abs=0.05)
    assert "too few cases" in aucs.reason[0.01, "test"]


def test_without_annotations_the_weakly_supervised_models_run(smoke_copy, run_stages):
    set_params(smoke_copy, {"inputs.annotations": None})
    run_stages(smoke_copy)
    assert models_run(smoke_copy) == {"clinical", "ws_s1", "ws_tmb"}
    assert metrics(smoke_copy, "histology")["not_run"] == "no development slide is annotated"
    assert "not run (no development slide is annotated)" in report_text(smoke_copy)


def test_without_tables_histology_runs_alone(smoke_copy, run_stages):
    set_params(smoke_copy, {"inputs.tables": [], "train_histology.replicas": 1})
    # The tables' sites shaped the split. Keeping it lets the work store supply the replica.
    listing, cases = smoke_copy / "data/synthesize/slide_list.csv", smoke_copy / "data/split"
    held_out = read_frame(cases / "cases.csv").set_index("case_id").held_out
    slides = pd.read_csv(listing)
    sides = slides.case_id.map(held_out).map({True: "held_out", False: "development"})
    slides.assign(split=sides).to_csv(listing, index=False)
    run_stages(smoke_copy, *stages_of(smoke_copy, first="inventory"))
    assert metrics(smoke_copy, "tmb")["not_run"] == "no development case has a TMB value"
    assert metrics(smoke_copy, "histology")["synthetic"]["auc"]["mean"]["value"] > 0.7


def test_a_misspelt_parameter_stops_the_run_before_any_work(tmp_path, run, new_study):
    study = new_study(tmp_path)
    edit(study / "params.yaml", "  draws:", "  drawz:")
    output = run(study, "dvc", "repro", fails=True)
    assert "statistics.drawz: unknown key; did you mean draws?" in output
    assert re.findall(r"Running stage '(\w+)'", output) == ["check"]
    assert "Traceback" not in output


def test_init_leaves_an_occupied_folder_alone(tmp_path, run):
    (tmp_path / "params.yaml").write_text("mine")
    assert "not an empty folder" in run(tmp_path, "lungtmb", "init", ".", fails=True)
    assert (tmp_path / "params.yaml").read_text() == "mine"


def test_the_real_tcga_tables_give_the_clinical_model(
    real_data, tmp_path, run, new_study, run_stages, stages_run
):
    tables, manifest = ["cbioportal_download.tsv", "biotab_patient.txt"], "gdc_manifest_luad_dx.txt"
    changes = {"inputs.source": "tcga", "inputs.tables": tables, "inputs.manifest": manifest}
    links = [real_data / "tables" / name for name in [*tables, manifest]]
    study = new_study(tmp_path, changes | NO_SLIDES, links)

    run_stages(study)

    assert metrics(study, "cohort")["usable_for_tmb"]["cases"] == 440
    assert models_run(study) == {"clinical"}
    cases = read_frame(study / "data/split/cases.csv")
    codes = cases.case_id.str[5:7]
    assert cases.unseen_sites.sum() > 20
    assert not set(codes[cases.unseen_sites]) & set(codes[cases.ws_train])
    assert 0.55 < metrics(study, "tmb")["primary"]["clinical"]["test"]["auc"]["value"] < 0.8

    assert not re.search(r"SYNTHETIC|TCGA-\w\w-\w{4}", report_text(study))

    # A clone has the outputs but not the inputs.
    run(study, "dvc", "commit", "--force")
    shutil.rmtree(study / "local")
    assert stages_run(study) == ["inventory"]
