"""The study's own question: its defaults, and what follows it."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from statsmodels.stats.multitest import multipletests

from lungtmb.errors import InputError
from lungtmb.evaluation.question import (
    PlannedTest,
    QuestionSettings,
    refuse_conflicting_sides,
    settle,
)
from lungtmb.evaluation.tmb import tmb_metrics
from lungtmb.pipeline.files import read_json
from lungtmb.prediction.description import Description
from lungtmb.report.tripod import ITEMS, METHODS
from lungtmb.stats.estimate import StatisticsSettings
from lungtmb.study.profiles import set_params
from tests.studies import NO_SLIDES, copy_of

INPUTS = {
    "clinical": ["age"],
    "histology": ["fraction_solid"],
    "lungcnn_tmb": ["fraction_solid", "age"],
    "ws_s1": ["ws_s1"],
    "ws_tmb": ["ws_s1", "age"],
    "hybrid": ["ws_s1", "fraction_solid", "age"],
    "genes": ["genes.TP53", "age"],
    "all_of_it": ["embeddings", "genes.TP53", "age"],
    "embeddings": ["embeddings"],
    "embeddings_tmb": ["embeddings", "age"],
    "added": ["added"],
    "added_tmb": ["added", "age"],
    "bedside": ["age", "sex"],
    "selected": ["embeddings", "age"],
}


def fitted(names):
    models = {
        n: {"operating_point": 0.5, "regression": {"inputs": INPUTS[n]}} for n in names.split()
    }
    return {"primary": {"models": models, "not_run": {}}}


@pytest.mark.parametrize(
    ("names", "model", "baseline", "further"),
    [
        (" ".join(INPUTS), "lungcnn_tmb", "clinical", [("ws_tmb", "lungcnn_tmb")]),
        ("clinical ws_s1 ws_tmb selected", "ws_tmb", "clinical", []),
        ("clinical ws_tmb embeddings_tmb", "ws_tmb", "clinical", [("embeddings_tmb", "ws_tmb")]),
        ("clinical genes all_of_it embeddings embeddings_tmb", "embeddings_tmb", "clinical", []),
        ("bedside added added_tmb", "added_tmb", "bedside", []),
        ("clinical genes selected", "genes", "clinical", []),
        ("embeddings selected", "embeddings", None, []),
        ("clinical selected", "clinical", None, []),
    ],
)
def test_the_default_is_the_papers_or_the_nearest_that_ran(names, model, baseline, further):
    question = settle(QuestionSettings(), fitted(names))
    assert (question.model, question.baseline) == (model, baseline)
    assert question.planned_tests == [
        PlannedTest(model=model, baseline=baseline, subset="unseen_sites"),
        *(PlannedTest(model=first, baseline=second, sides=2) for first, second in further),
    ]


def test_a_named_model_that_did_not_run_is_not_replaced():
    assert settle(QuestionSettings(model="hybrid"), fitted("clinical genes")).model == "hybrid"


def test_a_test_cannot_have_both_one_side_and_two():
    two_sided = {"model": "genes", "baseline": "clinical", "sides": 2}
    question = settle(QuestionSettings(planned_tests=[two_sided]), fitted("clinical genes"))
    with pytest.raises(InputError, match="The primary test is one-sided"):
        refuse_conflicting_sides(question)


def measure(names, **settings):
    rng = np.random.default_rng(0)
    high, test = rng.random(160) < 0.4, np.arange(160) >= 40
    scores = {name: rng.normal(size=160) + high * i / 4 for i, name in enumerate(names.split())}
    splits = {"tmb_train": ~test, "tmb_test": test, "unseen_sites": np.arange(160) >= 100}
    rows = pd.DataFrame(scores | splits).assign(threshold="primary", high=high)
    question = settle(QuestionSettings(**settings), fitted(names))
    statistics = StatisticsSettings(seed=0, draws=300)
    return tmb_metrics(rows, fitted(names), statistics, question)["primary"]


def test_roles_sides_and_the_holm_family_follow_the_question():
    planned = [{"model": "ws_tmb", "baseline": "genes", "sides": 2}]
    metrics = measure(
        "clinical genes ws_tmb hybrid", model="hybrid", baseline="ws_tmb", planned_tests=planned
    )
    tests = {(p, s): t for p, each in metrics["paired_tests"].items() for s, t in each.items()}
    assert {key: (t["role"], t["sides"]) for key, t in tests.items() if "p_holm" not in t} == {
        ("hybrid_vs_ws_tmb", "test"): ("primary", 1),
        ("ws_tmb_vs_genes", "test"): ("prespecified", 2),
    }
    family = [test for test in tests.values() if test["role"] == "exploratory"]
    expected = multipletests([test["p"] for test in family], method="holm")[1]
    assert len(family) == 6
    assert [test["p_holm"] for test in family] == pytest.approx(expected)


def test_every_p_in_the_metrics_has_an_interval_that_agrees_with_it():
    names = "clinical histology ws_s1 ws_tmb"
    metrics, verdicts = measure(names), []
    for null, tests in [
        (0, metrics["paired_tests"].values()),
        (0.5, map(metrics.get, names.split())),
    ]:
        for test in (each[subset] for each in tests for subset in ("test", "unseen_sites")):
            for p, interval in [("p", "test_interval"), ("p_holm", "holm_interval")]:
                if p in test:
                    verdicts.append((p, test[p] < 0.05, test[interval]["ci_low"] > null))
    assert set(verdicts) == {(p, each, each) for p in ("p", "p_holm") for each in (True, False)}


def test_without_a_baseline_the_primary_test_is_against_chance_and_unadjusted():
    metrics = measure("selected embeddings")
    assert "p_holm" not in metrics["embeddings"]["test"]
    assert "p_holm" in metrics["selected"]["test"]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"model": "hybird"}, "no model is named hybird. Use clinical, "),
        ({"planned_tests": [{"model": "hybrid", "baseline": "x"}]}, "no model is named x"),
        ({"model": "hybrid", "baseline": "hybrid"}, "must differ"),
        ({"planned_tests": [{"model": "hybrid", "sides": 2}]}, "against chance is one-sided"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(profile, question, message):
    with pytest.raises(InputError, match=message):
        profile("smoke", {"question": question})


@pytest.fixture(scope="module")
def study(tmp_path_factory, new_study, run_stages):
    tmp_path = tmp_path_factory.mktemp("question")
    rng, count = np.random.default_rng(0), 200
    table = pd.DataFrame(rng.normal(size=(count, 2)), columns=["strong", "weak"]).assign(
        case_id=[f"P{number}" for number in range(count)],
        site=rng.choice(list("abcdefgh"), count),
        age=rng.integers(40, 85, count),
        sex=rng.choice(["female", "male"], count),
        stage=rng.integers(1, 5, count),
        smoking=rng.choice(["never", "current"], count),
    )
    table["mutation_count"] = (280 * np.exp(table.strong + rng.normal(size=count) / 2)).round() + 1
    table.to_csv(tmp_path / "cases.csv", index=False)
    own = ["strong", "weak"]
    changes = NO_SLIDES | {
        "inputs.source": "ward",
        "inputs.tables": ["cases.csv"],
        "inputs.features": {name: {"file": "cases.csv", "columns": [name]} for name in own},
        "stage_two.models": {"clinical": ["clinical"], "good": ["strong"], "poor": ["weak"]},
        "stage_two.select_features": False,
        "stage_two.nested.repeats": 1,
        "question.model": "clinical",
        "question.baseline": "poor",
        "thresholds.primary": 300,
    }
    study = new_study(tmp_path, changes, [tmp_path / "cases.csv"])
    run_stages(study)
    return study


def page(study):
    text = (study / "data/report/report.html").read_text()
    return html.unescape(re.sub(r'src="data:[^"]*"', "", text)).replace("\xa0", " ")


@pytest.mark.slow
def test_the_report_follows_the_question(study, run_stages, tmp_path):
    study = copy_of(study, tmp_path)
    text, metrics = page(study), read_json(study / "metrics/tmb.json")
    saved = Description.model_validate_json((study / "data/model/model.json").read_text())
    assert saved.targets["primary"].best_first()[0] == "good"
    assert set(metrics["nested"]["primary"]["paired"]) == {"clinical_vs_poor", "good_vs_poor"}
    for words in (
        "did not show that the clinical model improves on poor in predicting",
        "predict will use good, and not the primary model",
        f"its AUC was {metrics['primary']['good']['test']['auc']['value']:.2f}",
        "Coefficients of Clinical",
        "AUC of Clinical in subgroups",
        "Gain on poor",
    ):
        assert words in text

    set_params(study, {"question.model": "good", "question.baseline": None})
    run_stages(study, "evaluate_tmb", "analyze_tmb", "report")
    text = page(study)
    assert "good predicted high tumour mutation burden (TMB) better than the clinical" in text
    assert "Coefficients of good" in text and "AUC of good in subgroups" in text
    curves = pd.read_csv(study / "data/report/tables/decision_curves_primary.csv")
    assert set(curves.model) == {"good", "clinical"}
    assert "It was not run" not in text

    set_params(study, {"question.model": "embeddings"})
    run_stages(study, "evaluate_tmb", "analyze_tmb", "report")
    assert "one-sided. It was not run" in page(study)


@pytest.mark.slow
def test_the_report_has_what_a_journal_asks_for(study):
    given = pd.read_csv(study / "local/inputs/cases.csv", index_col="case_id")
    predictions = pd.read_csv(study / "data/stage_two/predictions.csv", index_col="case_id")
    tested = predictions.query("threshold == 'primary' and tmb_test")
    burdens, text = given.mutation_count[tested.index], page(study)

    found = read_json(study / "metrics/tmb.json")["primary"]["good"]["test"]["burden_correlation"]
    assert found["value"] == pytest.approx(spearmanr(tested.good, burdens).statistic)
    assert f"{found['value']:.2f} [{found['ci_low']:.2f}, " in text

    patients = pd.read_csv(study / "data/report/tables/characteristics.csv")
    high = patients.query("group == 'tmb_test' and level == 'TMB-high'")["count"].item()
    assert high == (burdens >= 300).sum()
    for words in (
        "defined as 300 mutations or more",
        f"{len(tested)} cases ({high:.0f} TMB-high) for testing",
        "(AUC) of the clinical model against poor on the test cases, one-sided",
        "Resampling used 200 draws",
    ):
        assert words in text
    for name in ("forest", "roc", "calibration", "decision_curves"):
        figure = (study / f"data/report/figures/{name}_primary.svg").read_text()
        assert "TMB-high: 300 mutations or more" in figure and f"n = {len(tested)}" in figure

    # Every place that the checklist names exists, but for those that this study cannot have.
    files = {path.stem.removesuffix("_primary") for path in study.glob("data/report/*/*")}
    named = {name for item in ITEMS for name in item.places.split()}
    nobody_left_out = {"exclusions", "lost_cases", "rare_levels"}
    assert named - files == {METHODS, "kappa", "target_aucs", *nobody_left_out}
    where = pd.read_csv(study / "data/report/tables/tripod.csv", index_col="Item").Where
    assert where["20b"] == "Cases: Patient characteristics." and where["9c"] == "Not in this study"
