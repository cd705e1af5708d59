"""Models of formats 1 and 2 keep their results in every later release.

Of format 1, one archive holds a smoke study's model and one of its synthetic test slides. The
figures are that study's own for the case. The other holds a model on generated embeddings, a case's
two files, and the attention that release 0.3.0 gave them. Of format 2, one has a quick route and
one has named encoders, each with a generated case and what release 0.5.0 predicted for it.
Never remake one to pass: users' models cannot be.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.special import logit

from lungtmb.cohort.settings import LEVELS
from lungtmb.pipeline.files import read_json
from lungtmb.prediction import Predictor
from lungtmb.tmb.model import score_case

VALUES = {"age": 54, "sex": "female", "stage": 2, "smoking": "former"}
FRACTIONS = {
    "acinar": 0.0104,
    "lepidic": 0.1462,
    "solid": 0.6646,
    "papillary": 0.0215,
    "micropapillary": 0.0762,
    "cribriform": 0.0811,
    "necrosis": 0.0723,
    "leukocytes": 0,
    "other": 0.3333,
}
FOLD_LOGITS = [-0.5114, 0.2695]
PROBABILITIES = {
    "clinical": 0.5205,
    "histology": 0.6980,
    "lungcnn_tmb": 0.7605,
    "ws_s1": 0.3946,
    "ws_tmb": 0.5192,
    "hybrid": 0.7631,
    "selected": 0.7924,
}
OTHER_PROCESSOR = 0.01  # its rounding may flip a few of the slide's cells


def released(name, folder):
    (archive,) = (Path(__file__).parent / "fixtures").glob(f"{name}_format_?.zip")
    shutil.unpack_archive(archive, folder)
    return Predictor(folder / "model", folder.glob("weights/*"))


@pytest.fixture
def predictor(tmp_path):
    return released("synthetic", tmp_path)


@pytest.mark.slow
def test_it_gives_its_studys_fractions_and_probabilities(predictor, tmp_path):
    result = predictor.predict(tmp_path / "slide.svs", tmp_path / "out", **VALUES)
    scores = result.targets["primary"].models
    assert result.fractions == pytest.approx(FRACTIONS, abs=OTHER_PROCESSOR)
    probabilities = {name: score.probability for name, score in scores.items()}
    assert probabilities == pytest.approx(PROBABILITIES, abs=OTHER_PROCESSOR)

    # WS-S1 barely moves these probabilities, so its own output is recovered from them.
    weak = predictor.model.description.targets["primary"].models["ws_s1"].regression
    log_odds = logit(scores["ws_s1"].fold_probabilities) - weak.intercept
    logits = log_odds / weak.coefficients["ws_s1"] * weak.scales + weak.means
    assert logits.tolist() == pytest.approx(FOLD_LOGITS, abs=OTHER_PROCESSOR)


@pytest.mark.parametrize("smoking", LEVELS["smoking"])
def test_coefficients_do_not_depend_on_the_order_of_levels(predictor, smoking, monkeypatch):
    models, values = predictor.model.description.targets["primary"].models, {"smoking": smoking}
    expected = score_case(VALUES | values, models)
    reference, *others = LEVELS["smoking"]
    monkeypatch.setitem(LEVELS, "smoking", [reference, *reversed(others)])
    assert "clinical" in expected and score_case(VALUES | values, models) == pytest.approx(expected)


def test_a_model_on_embeddings_keeps_its_probabilities_and_attention(tmp_path):
    predictor, values = released("embeddings", tmp_path), VALUES | {"smoking": "current"}
    result = predictor.predict(sorted(tmp_path.glob("*.h5")), tmp_path / "out", **values)
    scores = result.targets["primary"].models
    assert list(scores) == ["embeddings", "both", "clinical"]
    probabilities = [score.probability for score in scores.values()]
    assert probabilities == pytest.approx([0.959929, 0.957157, 0.402069], abs=1e-5)
    assert scores["both"].fold_probabilities == pytest.approx([0.943820, 0.970494], abs=1e-5)
    for name in ("s3.0.attention.csv", "s3.1.attention.csv"):
        found, expected = (pd.read_csv(tmp_path / folder / name) for folder in ("out", "expected"))
        pd.testing.assert_frame_equal(found, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "route"), [("quick", "quick"), ("encoders", None)])
def test_a_model_of_format_2_keeps_its_features_and_probabilities(name, route, tmp_path):
    predictor, expected = released(name, tmp_path), read_json(tmp_path / "expected.json")
    given = expected["values"] | {"mpp": expected["slides"][0]["mpp"]}
    result = predictor.predict(sorted(tmp_path.glob("slide.*")), tmp_path / "out", **given)
    assert predictor.model.description.format_version == 2
    assert (result.status, result.route) == ("scored", route)
    assert result.image_features == pytest.approx(expected["image_features"], abs=OTHER_PROCESSOR)
    for target, scores in expected["targets"].items():
        found = {model: each.probability for model, each in result.targets[target].models.items()}
        earlier = {model: each["probability"] for model, each in scores["models"].items()}
        assert found == pytest.approx(earlier, abs=OTHER_PROCESSOR)


def test_a_model_in_use_needs_its_folder_no_more(tmp_path):
    predictor, file = released("embeddings", tmp_path), tmp_path / "s3.0.h5"
    first = predictor.predict(file, tmp_path / "first")
    shutil.rmtree(tmp_path / "model")  # as `dvc repro` does, perhaps during a batch
    assert predictor.predict(file, tmp_path / "second").targets == first.targets
