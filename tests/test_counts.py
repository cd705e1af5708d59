"""Every AUC has its own count, where models cover different cases and bear awkward names."""

import html
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from lungtmb.errors import InputError
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import TEXT_COLUMNS, read_frame
from lungtmb.prediction import Predictor
from lungtmb.study.profiles import set_params

pytestmark = pytest.mark.slow

BLOCK = "fraction_genes"  # begins as the patterns' columns do
CHANGES = {
    "inputs.features": {BLOCK: {"file": "genes.csv", "columns": ["TP53", "assay"]}},
    "stage_two.models": {
        "clinical": ["clinical"],
        "lungcnn_tmb": ["patterns", "clinical", BLOCK],
        "test": ["patterns"],  # as a subset is called
    },
    "stage_two.inverse_penalties": [1],
    "stage_two.select_features": False,
    "statistics.draws": 50,
}
SHOWN_AS = {"clinical": "Clinical", "lungcnn_tmb": "LungCNN-TMB", "test": "test"}
SUBSETS = {"development": "tmb_train", "test": "tmb_test", "unseen_sites": "unseen_sites"}
STAGES = ["inventory", "cohort", "features", "stage_two", "evaluate_tmb", "model", "analyze_tmb"]
STAGES += ["plots", "report"]


@pytest.fixture(scope="module")
def study(smoke, tmp_path_factory, run, run_stages):
    """HEAD is the smoke study. In the workspace, a model cannot score a quarter of the cases."""
    folder = shutil.copytree(smoke, tmp_path_factory.mktemp("gaps") / "study", symlinks=True)
    run(folder, "git", "add", "--all")
    identity = ("-c", "user.name=test", "-c", "user.email=")
    run(folder, "git", *identity, "commit", "--allow-empty", "--message", "Run")
    cases = read_frame(folder / "data/cohort/cases.csv")[["case_id"]]
    genes = cases.assign(TP53=cases.index % 3, assay="panel")[cases.index % 4 > 0].reindex(
        cases.index
    )
    genes = genes.fillna({"case_id": cases.case_id, "assay": cases.case_id})  # each a rare level
    genes.to_csv(folder / "data/synthesize/genes.csv", index=False)
    set_params(folder, CHANGES)
    run_stages(folder, *STAGES)
    return folder


@pytest.fixture(scope="module")
def scored(study):
    """The rows behind each AUC at the primary threshold, by model and subset."""
    rows = read_frame(study / "data/stage_two/predictions.csv").query("threshold == 'primary'")
    rows = rows.dropna(subset=["clinical", "test"])
    return {
        (model, subset): rows[rows[column] & rows[model].notna()]
        for model in SHOWN_AS
        for subset, column in SUBSETS.items()
    }


def test_dvc_shows_the_count_that_changed_beside_the_auc(study, scored, run):
    changed = json.loads(run(study, "dvc", "metrics", "diff", "--json"))["metrics/summary/tmb.json"]
    own, everyone = scored["lungcnn_tmb", "development"], scored["clinical", "development"]
    auc, cases = (changed[f"development_{key}.lungcnn_tmb"] for key in ("auc", "cases"))
    assert auc["new"] == pytest.approx(roc_auc_score(own.high, own.lungcnn_tmb))
    assert (cases["old"], cases["new"]) == (len(everyone), len(own))
    assert read_json(study / "metrics/summary/tmb.json")["cases"] == len(everyone) > len(own)


def test_the_card_gives_each_model_its_own_cases(study, scored):
    lines = (study / "data/model/MODEL_CARD.md").read_text().splitlines()
    for model, name in SHOWN_AS.items():
        cells = next(line for line in lines if line.startswith(f"| {name} |")).split("|")
        assert [*map(int, cells[-4:-1])] == [len(scored[model, subset]) for subset in SUBSETS]


def test_the_reports_tables_figures_and_summary_do_too(study, scored):
    folder = study / "data/report"
    for name in ("tmb_aucs", "operating_points", "scores", "roc"):
        table = read_frame(folder / f"tables/{name}_primary.csv")
        assert set(table.model) >= {"clinical", "test"}
        for row in table.itertuples():
            assert row.cases == len(scored[row.model, row.subset]), name
    features = read_frame(folder / "tables/feature_aucs_primary.csv").query("subset == 'test'")
    own, everyone = (len(scored[model, "test"]) for model in ("lungcnn_tmb", "clinical"))
    by_feature = features.set_index("feature").cases
    assert (by_feature[f"{BLOCK}.TP53"], by_feature["age"]) == (own, everyone)
    assert set(read_frame(folder / "tables/site_alone_primary.csv").cases) >= {everyone}
    for name in ("forest", "roc"):
        counts = re.findall(r", n = (\d+)<", (folder / f"figures/{name}_primary.svg").read_text())
        assert {own, everyone} <= set(map(int, counts)), name
    page = html.unescape((folder / "report.html").read_text())
    assert f"for LungCNN-TMB on {own} held-out cases" in page
    assert f"for the clinical model on {everyone} held-out cases" in page


def test_the_prediction_page_does_too(study, scored, tmp_path):
    slide = next((study / "data/synthesize/slides").iterdir())
    values = {"age": 60, "sex": "F", "stage": 1, "smoking": "never"}
    predictor = Predictor(shutil.copytree(study / "data/model", tmp_path / "model"))
    features = {f"{BLOCK}.TP53": 1, f"{BLOCK}.assay": "panel"}
    result = predictor.predict(slide, tmp_path / "out", **values, features=features)
    page = (tmp_path / "out/prediction.html").read_text()
    for model in SHOWN_AS:
        score, cases = result.targets["primary"].models[model], len(scored[model, "development"])
        assert score.development_cases == cases
        assert f"{score.development_auc:.2f} on {cases} cases" in page
    assert "TMB-Test" not in page


def test_histology_aucs_have_their_cases(smoke):
    card = (smoke / "data/model/MODEL_CARD.md").read_text()
    for source, rows in read_frame(smoke / "data/split/histo_test.csv").groupby("source"):
        metrics, cases = read_json(smoke / "metrics/histology.json")[source], rows.case_id.nunique()
        assert metrics["cases"] == cases
        assert re.search(rf"\| {source} \|.*\| {cases} \|", card)
        with np.load(smoke / f"data/map_slides/test_cells/{source}.npz") as cells:
            table = pd.crosstab(cells["groups"], cells["names"][cells["labels"]])
        assert {k: n for k, n in metrics["cases_with"].items() if n} == (table > 0).sum().to_dict()
    calibration = read_frame(smoke / "data/split/histo_calibration.csv").case_id.nunique()
    assert read_json(smoke / "metrics/summary/histology.json")["calibration_cases"] == calibration


def test_dvcs_plots_show_development_cases_alone(study, scored):
    curves = read_frame(study / "metrics/plots/roc.csv")
    assert set(curves.subset) == {"development"} and set(curves.model) == set(SHOWN_AS)
    for model, curve in curves.groupby("model"):
        own = scored[model, "development"]
        area = np.trapezoid(curve.sensitivity, curve.false_positive_rate)
        assert area == pytest.approx(roc_auc_score(own.high, own[model]), abs=1e-3)
        assert set(curve.cases) == {len(own)}
    shares = read_frame(study / "metrics/plots/confusion.csv")
    with np.load(study / "data/calibrate/cells.npz") as cells:
        names = cells["names"].tolist()
        pair = cells["names"][cells["labels"]], cells["classes"][cells["probabilities"].argmax(1)]
    expected = confusion_matrix(*pair, labels=names, normalize="true")
    assert set(shares.reference) == set(pair[0])
    for row in shares.itertuples():
        place = names.index(row.reference), names.index(row.predicted)
        assert row.share == pytest.approx(expected[place], abs=1e-4)


def test_a_block_is_no_pattern_for_its_name(study):
    assert f"{BLOCK}.TP53" not in set(
        read_frame(study / "data/analyze_tmb/correlations.csv")["first"]
    )
    assert "genes.TP53 fraction" not in (study / "data/report/report.html").read_text()


def test_a_model_may_not_take_the_name_of_a_column_or_key_beside_it(study, profile):
    columns = read_frame(study / "data/stage_two/predictions.csv").columns
    keys = read_json(study / "metrics/tmb.json")["primary"]
    for name in {*columns, *keys, *TEXT_COLUMNS, "true", "inf"} - set(SHOWN_AS):
        with pytest.raises(InputError, match=f"the name {name} is taken"):
            profile("smoke", {f"stage_two.models.{name}": ["clinical"]})
