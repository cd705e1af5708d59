import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, recall_score, roc_auc_score
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

from lungtmb.evaluation.histology import confusion, histology_metrics
from lungtmb.evaluation.raters import concordance_metrics
from lungtmb.evaluation.tmb import ranking_aucs, tmb_metrics
from lungtmb.models import registry
from lungtmb.models.weakly_supervised import WeaklySupervised
from lungtmb.slides.settings import ClassSettings
from lungtmb.stats.estimate import StatisticsSettings

STATISTICS = StatisticsSettings(seed=0, draws=200)
NAMES = ["acinar", "solid", "necrosis", "other"]
CLASSES = ClassSettings(names=NAMES, tumor=NAMES[:2], aliases={}, colors={})


def test_a_class_that_the_model_lacks_is_null_and_still_counts_against_the_others():
    rng = np.random.default_rng(0)
    labels, known = rng.integers(4, size=600).astype(np.int8), ["acinar", "necrosis", "other"]
    scores = (rng.normal(size=(600, 4)) + np.eye(4)[labels])[:, [0, 2, 3]]
    aucs = histology_metrics(labels, scores, np.arange(600) % 6, NAMES, known, STATISTICS)["auc"]
    expected = [roc_auc_score(labels == k, scores[:, i]) for i, k in enumerate([0, 2, 3])]
    assert [aucs[name]["value"] for name in known] == pytest.approx(expected)
    assert aucs["mean"]["value"] == pytest.approx(np.mean(expected))
    assert aucs["solid"]["value"] is None
    counts = confusion_matrix(labels, np.array([0, 2, 3])[scores.argmax(axis=1)])
    assert confusion(labels, scores, NAMES, known).cells.tolist() == counts.ravel().tolist()


def test_the_four_kappas_use_the_patches_that_the_paper_names():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=(5, 1, 9, 9))
    raters = np.where(rng.random((5, 3, 9, 9)) < 0.3, rng.integers(-1, 4, (5, 3, 9, 9)), truth)
    kappa = concordance_metrics(zip("abcde", map(list, raters), strict=True), CLASSES, STATISTICS)
    patches = np.moveaxis(raters, 1, -1).reshape(-1, 3)
    patches = patches[patches.min(axis=1) >= 0]
    subsets = [
        patches,
        patches < 2,
        patches[patches.max(axis=1) < 2],
        patches[patches.min(axis=1) >= 2],
    ]
    expected = [fleiss_kappa(aggregate_raters(subset)[0]) for subset in subsets]
    assert list(kappa["kappa"]) == ["all", "tumor_or_not", "tumor_subtypes", "non_tumor"]
    assert [each["value"] for each in kappa["kappa"].values()] == pytest.approx(expected)


@pytest.mark.parametrize("cases", [2, 3])
def test_many_patches_of_two_cases_give_no_interval(cases):
    rng = np.random.default_rng(0)
    raters = rng.integers(3, size=(cases, 2, 20, 20))
    kappa = concordance_metrics(enumerate(map(list, raters)), CLASSES, STATISTICS)["kappa"]["all"]
    labels, groups = raters.ravel(), np.arange(raters.size) % cases
    scores = rng.random((raters.size, 4))
    aucs = histology_metrics(labels, scores, groups, NAMES, NAMES, STATISTICS)["auc"]
    assert aucs["other"]["reason"] == "no patch that all raters gave this class"
    for estimate in (kappa, aucs["mean"]):
        assert estimate["value"] is not None
        assert (estimate["ci_low"] is None) == ("percentile_low" not in estimate) == (cases == 2)


def test_one_rater_has_no_kappa():
    kappa = concordance_metrics([("a", [np.eye(3, dtype=np.int8)])], CLASSES, STATISTICS)["kappa"]
    assert kappa["all"]["value"] is None
    assert "two or more" in kappa["all"]["reason"]


def test_tmb_models_face_the_same_cases():
    rng, number = np.random.default_rng(0), np.arange(200)
    high = rng.random(200) < 0.3
    names = ["clinical", "lungcnn_tmb", "ws_tmb"]
    predictions = pd.DataFrame(
        {name: rng.normal(size=200) + high * gain for gain, name in enumerate(names)}
        | {"threshold": "primary", "high": high, "unseen_sites": False}
        | {"tmb_train": number < 100, "tmb_test": number >= 100}
    )
    predictions.loc[190:, "ws_tmb"] = None
    predictions["mine"] = predictions.clinical.where(number % 2 == 0)
    inputs = dict.fromkeys(names, "age") | {"mine": "genes.TP53"}
    models = {
        name: {"operating_point": 0.4, "regression": {"inputs": [column]}}
        for name, column in inputs.items()
    }
    fitted = {"primary": {"models": models, "not_run": {"hybrid": "no reason"}}}

    metrics = tmb_metrics(predictions, fitted, STATISTICS)["primary"]

    shared, ours = predictions[100:190], metrics["clinical"]["test"]
    assert metrics["cases"]["test"] == {"compared": 90, "high": shared.high.sum(), "omitted": 10}
    assert ours["auc"]["value"] == pytest.approx(roc_auc_score(shared.high, shared.clinical))
    assert ours["sensitivity"]["value"] == recall_score(shared.high, shared.clinical >= 0.4)
    assert metrics["clinical"]["unseen_sites"]["auc"]["value"] is None
    assert metrics["hybrid"] == {"not_run": "no reason"}
    roles = {pair: tests["test"]["role"] for pair, tests in metrics["paired_tests"].items()}
    assert roles == {
        "lungcnn_tmb_vs_clinical": "primary",
        "ws_tmb_vs_clinical": "exploratory",
        "mine_vs_clinical": "exploratory",
        "ws_tmb_vs_lungcnn_tmb": "prespecified",
    }
    tests = {pair: each["test"] for pair, each in metrics["paired_tests"].items()}
    assert [test["cases"] for test in tests.values()] == [90, 90, 45, 90]
    assert [test["sides"] for test in tests.values()] == [1, 1, 1, 2]
    assert "p_holm" not in tests["lungcnn_tmb_vs_clinical"]
    assert tests["ws_tmb_vs_clinical"]["p_holm"] == 2 * tests["ws_tmb_vs_clinical"]["p"]
    assert metrics["ws_tmb"]["test"]["p_holm"] == pytest.approx(4 / 201)


def measure_tmb(predictions, **inputs):
    models = {
        name: {"operating_point": 0.5, "regression": {"inputs": [inputs.get(name, "age")]}}
        for name in predictions.columns.drop("high")
    }
    fitted = {"models": models, "not_run": {}}
    rows = predictions.assign(threshold="primary", tmb_train=True, tmb_test=True, unseen_sites=True)
    return tmb_metrics(rows, {"primary": fitted}, STATISTICS)["primary"]


@pytest.mark.parametrize("high_cases", [2, 4, 5])
def test_under_five_cases_of_a_class_give_no_interval_and_no_paired_test(high_cases):
    scores = np.arange(30.0)
    frame = pd.DataFrame({"high": scores < high_cases, "clinical": scores, "lungcnn_tmb": -scores})
    metrics = measure_tmb(frame)
    auc = metrics["lungcnn_tmb"]["test"]["auc"]
    paired = metrics["paired_tests"]["lungcnn_tmb_vs_clinical"]["test"]
    assert auc["value"] == paired["auc_difference"]["value"] == 1
    withheld = [each is None for each in (auc["ci_low"], paired["auc_difference"]["ci_low"])]
    assert [*withheld, paired["p"] is None] == [high_cases < 5] * 3


def test_gaps_in_a_table_that_selection_passed_over_do_not_move_the_other_models():
    scores = pd.Series(np.arange(30.0))
    frame = pd.DataFrame({"high": scores % 2 == 0, "clinical": scores, "selected": scores[:20]})
    metrics = measure_tmb(frame)
    assert [metrics[name]["development"]["cases"] for name in ("clinical", "selected")] == [30, 20]


def test_gaps_in_an_added_models_scores_cost_the_other_models_no_case(monkeypatch):
    added = type("Mine", (WeaklySupervised,), {"name": "mine"})
    defined = registry.image_models() | {"mine": added}
    monkeypatch.setattr(registry, "_defined_models", lambda: defined)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((40, 2)), columns=["clinical", "mine"])
    frame = frame.assign(high=frame.index % 2 == 0, mine=frame.mine[:25])
    metrics = measure_tmb(frame, mine="mine")
    for model, cases in {"clinical": frame, "mine": frame[:25]}.items():
        found = metrics[model]["test"]
        assert found["cases"] == len(cases)
        assert found["auc"]["value"] == pytest.approx(roc_auc_score(cases.high, cases[model]))
    assert metrics["paired_tests"]["mine_vs_clinical"]["test"]["cases"] == 25


def test_a_model_gains_no_rank_from_covering_only_the_easy_cases():
    rng = np.random.default_rng(0)
    high, easy = rng.random(400) < 0.3, np.arange(400) < 200
    everyone = rng.normal(size=400) + high * np.where(easy, 2, 0)
    cases = pd.DataFrame({"high": high, "everyone": everyone, "weak": rng.normal(size=400)})
    cases["worse"] = (cases.everyone + rng.normal(size=400)).where(easy)
    cases["better"] = (cases.everyone + high).where(easy)
    cases["one_class"], cases["nobody"] = cases.everyone.where(high), np.nan

    ranking = ranking_aucs(cases, list(cases.columns[1:]))

    def auc(model, rows):
        return roc_auc_score(high[rows], cases[model][rows])

    overall = auc("everyone", slice(None))
    assert auc("worse", easy) > overall  # which would have given it the headline
    assert ranking["better"] > ranking["everyone"] > ranking["worse"]
    assert ranking["everyone"] == pytest.approx(overall)
    assert ranking["weak"] == pytest.approx(auc("weak", slice(None)))
    assert ranking["worse"] == pytest.approx(overall + auc("worse", easy) - auc("everyone", easy))
    assert ranking["one_class"] is ranking["nobody"] is None
