"""Another target, spatial features and nested cross-validation, from the tables to `predict`."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import distance_transform_edt

from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.prediction import Predictor
from lungtmb.study.profiles import set_params
from tests.studies import NO_SEARCHES, copy_of

pytestmark = pytest.mark.slow

CHANGES = NO_SEARCHES | {
    "tables.target": "EGFR",
    "features.spatial.enabled": True,
    "stage_two.models": {
        "clinical": ["clinical"],
        "lungcnn_tmb": ["patterns", "clinical"],
        "ws_tmb": ["ws_s1", "clinical"],
        "with_spatial": ["spatial", "patterns", "clinical"],
    },
    "stage_two.nested": {"repeats": 2, "folds": 3},
    "statistics.draws": 50,
}
# The networks are left as they were, which spares training them again.
STAGES = ["cohort", "split", "cross_validate", "features", "stage_two", "evaluate_tmb", "model"]
STAGES += ["analyze_tmb", "report"]


@pytest.fixture(scope="module")
def study(smoke, tmp_path_factory, run_stages):
    """The smoke study with an EGFR column in the place of its mutation counts."""
    folder = copy_of(smoke, tmp_path_factory.mktemp("egfr"))
    path = folder / "data/synthesize/clinical.csv"
    table = pd.read_csv(path, index_col="case_id")
    table["EGFR"] = np.where(table.pop("mutation_count") < 323, "Mutant", "wild type")
    path.unlink()
    table.to_csv(path)
    set_params(folder, CHANGES)
    (folder / "dvc.lock").unlink()  # which would record another model
    run_stages(folder, *STAGES)
    return folder


def mentions_of_tmb(folder, *patterns):
    texts = [path.read_text() for pattern in patterns for path in folder.glob(pattern)]
    assert len(texts) >= len(patterns)
    text = re.sub(r'base64,[^"]*', "", "\n".join(texts))
    return re.findall(r"(?:TMB|tmb_high|mutation burden|mutations or more).{0,40}", text)


def test_both_stages_learn_the_column(study):
    status = pd.read_csv(study / "data/synthesize/clinical.csv", index_col="case_id").EGFR
    for name in ("split/ws_train.csv", "stage_two/predictions.csv", "stage_two/nested.csv"):
        rows = read_frame(study / "data" / name)
        assert rows.high.tolist() == status[rows.case_id].eq("Mutant").tolist()


def test_the_metrics_name_the_target_and_hold_the_new_results(study):
    metrics = read_json(study / "metrics/tmb.json")
    assert set(metrics) == {"source", "target", "question", "primary", "nested"}
    assert metrics["target"] == "EGFR"
    assert metrics["primary"]["with_spatial"]["test"]["auc"]["value"] is not None
    nested = metrics["nested"]["primary"]
    assert nested["cases"] == metrics["primary"]["cases"]["development"]["compared"]
    assert nested["paired"]["with_spatial_vs_clinical"]["auc_difference"]["value"] is not None


def test_report_and_model_card_neither_say_tmb_nor_quote_the_papers_results(study):
    page = (study / "data/report/report.html").read_text()
    for words in (
        "AUC for EGFR-positive",
        "Nested cross-validation",
        "stage_two.nested.retrain_ws_s1",
    ):
        assert words in page
    assert "0.71 [0.63, 0.79]" not in page
    files = ["report/*.html", "report/*/*.svg", "report/*/*.csv", "model/*.md", "model/*.json"]
    assert not mentions_of_tmb(study / "data", *files)
    assert not mentions_of_tmb(study, "metrics/**/*.json")


def test_each_cases_spatial_features_come_from_all_its_own_maps(study):
    classes = read_json(study / "data/train_histology/architecture.json")["classes"]
    tumor = [i for i, name in enumerate(classes) if name not in ("necrosis", "leukocytes", "other")]
    cases = read_frame(study / "data/features/cases.csv").set_index("case_id")
    scored = cases.spatial_tumor_near_leukocytes.dropna()
    assert scored.index.equals(cases.fraction_solid.dropna().index)
    slides, shares = read_frame(study / "data/split/slides.csv"), []
    for case in scored.index:
        near = []
        for slide in slides.slide_id[slides.case_id == case]:
            with Image.open(study / f"data/map_slides/maps/{slide}.png") as image:
                cells = np.asarray(image)
            others = cells != classes.index("leukocytes")
            close = (distance_transform_edt(others, 8) <= 50) & ~others.all()
            near += close[np.isin(cells, tumor)].tolist()
        shares.append(np.mean(near))
    assert scored.tolist() == pytest.approx(shares)
    assert max(shares) > 0


def test_predict_gives_the_pipelines_probability_under_the_targets_name(study, tmp_path):
    expected = read_frame(study / "data/stage_two/predictions.csv").query("tmb_test").dropna()
    slides = read_frame(study / "data/split/slides.csv")
    case = slides.case_id[slides.case_id.isin(expected.case_id)].value_counts().idxmax()
    paths = [study / "data/synthesize" / path for path in slides.path[slides.case_id == case]]
    values = read_frame(study / "data/features/cases.csv").set_index("case_id").loc[case]
    clinical = {name: str(values[name]) for name in ("age", "sex", "stage", "smoking")}
    output, expected = tmp_path / "prediction", expected.set_index("case_id").loc[case]

    result = Predictor(study / "data/model").predict(paths, output, **clinical)

    spatial = result.targets["primary"].models["with_spatial"]
    assert spatial.probability == pytest.approx(expected.with_spatial)
    assert "spatial_pattern_mixing" in spatial.contributions
    assert result.positive_probability == pytest.approx(expected[result.headline_model], abs=1e-4)
    assert result.call in ("EGFR-positive", "EGFR-negative")
    assert not mentions_of_tmb(output, "*.json", "*.csv", "*.html")
