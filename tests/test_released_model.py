"""A model of format 1 keeps its results in every later release.

The archive holds a smoke study's model and one of its synthetic test slides. The figures are that
study's own for the case. Never remake either to pass: users' models cannot be remade.
"""

import shutil
from pathlib import Path

import pytest
from scipy.special import logit

from lungtmb.cohort.clinical import LEVELS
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


@pytest.fixture
def predictor(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/synthetic_format_1.zip", tmp_path)
    return Predictor(tmp_path / "model")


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
