"""Nested cross-validation of stage two, against scikit-learn and slow, obvious sums."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import t
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lungtmb.evaluation.nested import nested_metrics, pooled_predictions, site_rows
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.stats.estimate import StatisticsSettings
from lungtmb.study.profiles import set_params
from lungtmb.tmb.blocks import Available
from lungtmb.tmb.nested import nested_at_thresholds, nested_predictions, outer_folds
from lungtmb.tmb.settings import NestedSettings, StageTwoSettings

INPUTS = {"clinical": ["age"], "both": ["age", "fraction_solid"]}


def cohort(sites=12, count=120):
    rng = np.random.default_rng(0)
    cases = pd.DataFrame(rng.normal(size=(count, 3)), columns=["age", "fraction_solid", "noise"])
    return cases.assign(
        case_id=[f"c{number}" for number in range(count)],
        site=rng.choice([f"s{number}" for number in range(sites)], count) if sites else None,
        high=rng.random(count) < expit(cases.age / 2 + 2 * cases.fraction_solid),
        tmb_train=True,
        tmb_test=False,
        weak_fold=np.nan,
        histo_train=cases.index < 7,
        histo_calibration=cases.index == 7,
    )


def settings_of(penalties=(1.0,), repeats=2, models=None, **nested):
    return StageTwoSettings(
        inverse_penalties=list(penalties),
        models=models or {"unused": ["clinical"]},
        select_features=False,
        nested=NestedSettings(repeats=repeats, folds=3, **nested),
    )


def deal(cases, settings):
    cases = cases.assign(ws_train=cases.tmb_train)
    return pd.concat(outer_folds(cases, settings.nested)).drop(columns="high")


def predict(cases, /, inputs=INPUTS, *options, **nested):
    settings = settings_of(*options, **nested)
    return nested_predictions(cases, deal(cases, settings), inputs, settings)


def measure(rows, inputs=INPUTS):
    return nested_metrics(rows, {name: {"regression": {"inputs": inputs[name]}} for name in inputs})


def auc_within_folds(rows):
    folds = [fold for _, fold in rows.groupby(["repeat", "fold"]) if fold.high.nunique() == 2]
    return np.average(
        [roc_auc_score(fold.high, fold.probability) for fold in folds],
        weights=[fold.high.sum() * (~fold.high).sum() for fold in folds],
    )


def test_sites_stay_whole_models_share_folds_and_repeats_differ():
    rows = predict(cohort(), repeats=3)
    assert (rows.groupby(["repeat", "site"]).fold.nunique() == 1).all()
    assert (rows.groupby(["repeat", "model"]).case_id.nunique() == 120).all()
    partitions = {
        frozenset(each.groupby("fold").site.agg(frozenset)) for _, each in rows.groupby("repeat")
    }
    assert len(partitions) == 3
    assert rows.equals(predict(cohort(), repeats=3))


def test_each_fold_is_predicted_as_scikit_learn_would():
    cases = cohort()
    rows = predict(cases).query("model == 'both' and repeat == 1")
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    expected = cross_val_predict(
        model,
        cases[INPUTS["both"]],
        cases.high,
        cv=PredefinedSplit(rows.fold),
        method="predict_proba",
    )
    assert rows.probability.tolist() == pytest.approx(expected[:, 1], abs=1e-5)


def test_neither_a_folds_own_labels_nor_held_out_cases_reach_its_penalty_or_inputs():
    cases = cohort().assign(tmb_train=np.arange(120) < 100, tmb_test=np.arange(120) >= 100)
    options = {"selected": ["age", "fraction_solid", "noise"]}, (0.001, 0.1, 10), 1
    before = predict(cases, *options)
    first = before.fold == 0
    flipped = cases.index.isin(before.index[first]) | ~cases.tmb_train
    after = predict(cases.assign(high=cases.high ^ flipped), *options)
    assert len(after) == 100
    assert after.probability[first].equals(before.probability[first])
    assert (after.probability[~first] != before.probability[~first]).all()


def test_held_out_cases_take_part_only_on_request():
    cases = cohort().assign(tmb_train=np.arange(120) < 100, tmb_test=np.arange(120) >= 100)
    counts = [measure(predict(cases, INPUTS, cases=which)) for which in ("development", "all")]
    assert [(each["cases"], each["held_out_cases"]) for each in counts] == [(100, 0), (120, 20)]


def test_each_fold_uses_the_scores_of_networks_trained_without_it():
    cases = cohort()
    cases = cases.assign(ws_s1=cases.high * 1.0, ws_s1_fold_0=cases.high * 1.0)  # as if leaked
    settings = settings_of(
        repeats=1, models={"clinical": ["clinical"], "ws": ["ws_s1", "clinical"]}
    )
    dealt, blocks = (
        deal(cases, settings),
        {"clinical": Available(["age"]), "ws_s1": Available(["ws_s1"])},
    )
    inputs = {"clinical": ["age"], "ws": ["ws_s1", "age"]}
    cases["burden"] = 1 + cases.high
    fitted = {"primary": {"threshold": 2, "column": None, "models": inputs}}

    alone = measure(nested_at_thresholds(cases, dealt, blocks, fitted, settings), inputs)
    assert alone["models"]["clinical"]["cases"] == 120
    assert "retrain_ws_s1" in alone["models"]["ws"]["auc"]["reason"]

    scores = np.random.default_rng(1).normal(cases.high, 2, (3, 120))
    dealt = dealt.assign(**{f"ws_s1_fold_{fold}": each for fold, each in enumerate(scores)})
    rows = nested_at_thresholds(cases, dealt, blocks, fitted, settings).query("model == 'ws'")
    for fold, score in enumerate(scores):
        x, tested = np.column_stack([score, cases.age]), rows.fold == fold
        model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
        expected = model.fit(x[~tested], cases.high[~tested]).predict_proba(x[tested])[:, 1]
        assert rows.probability[tested].tolist() == pytest.approx(expected, abs=1e-5)


def test_the_first_repeat_takes_the_networks_folds_if_they_keep_sites_whole():
    cases = cohort()
    by_site, by_case = cases.site.str[1:].astype(int) % 3, cases.index % 3
    for folds, taken in ((by_site, True), (by_case, False), (by_site % 2, False)):
        dealt = deal(cases.assign(weak_fold=folds), settings_of()).query("repeat == 0")
        assert (dealt.fold == folds).all() == taken


def test_each_site_has_the_auc_of_its_pooled_predictions():
    rows = predict(cohort(sites=4)).assign(threshold="primary")
    found = list(site_rows(pooled_predictions(rows), StatisticsSettings(seed=0, draws=20)))
    assert len(found) == 8
    for row in found:
        own = rows[(rows.site == row["site"]) & (rows.model == row["model"])]
        own = own.groupby("case_id")[["high", "probability"]].mean()
        assert row["cases"] == len(own)
        assert row["value"] == pytest.approx(roc_auc_score(own.high, own.probability))


def test_the_penalty_is_chosen_inside():
    cases, inputs = cohort(), {"both": INPUTS["both"]}
    best = predict(cases, inputs, (1.0,))
    assert predict(cases, inputs, (1e-4, 1.0)).equals(best)
    assert predict(cases, inputs, (1.0, 1e-4)).equals(best)


def test_estimates_equal_a_jackknife_that_drops_each_site_in_turn():
    rows = predict(cohort())
    rows["probability"] = rows.probability.round(1)  # makes ties
    metrics = measure(rows)

    def gain(rows):
        both, clinical = (
            auc_within_folds(rows[rows.model == name]) for name in ("both", "clinical")
        )
        return both - clinical

    replicates = [gain(rows[rows.site != site]) for site in rows.site.unique()]
    margin = t.ppf(0.975, 11) * np.sqrt(2 * 11 * np.var(replicates))
    paired = metrics["paired"]["both_vs_clinical"]
    expected = [gain(rows), gain(rows) - margin, gain(rows) + margin]
    assert list(paired["auc_difference"].values()) == pytest.approx(expected)
    by_repeat = sorted(gain(each) for _, each in rows.groupby("repeat"))
    assert list(paired["over_repeats"].values()) == pytest.approx(by_repeat)
    own = auc_within_folds(rows[rows.model == "both"])
    assert metrics["models"]["both"]["auc"]["value"] == pytest.approx(own)
    assert metrics["cases_that_trained_inputs"] == {"patterns": 8}


def test_features_that_only_name_the_site_gain_nothing():
    cases = cohort(count=240)
    marks = pd.get_dummies(cases.site, "own", ".", dtype=float)
    share = cases.site.map(lambda site: 0.1 + 0.8 * (int(site[1:]) % 2))
    cases = cases.join(marks).assign(high=np.random.default_rng(1).random(240) < share)
    inputs = {"marks": list(marks)}
    by_site, by_case = (
        measure(predict(each, inputs), inputs)["models"]["marks"]["auc"]["value"]
        for each in (cases, cases.assign(site=None))
    )
    assert by_site == 0.5
    assert by_case > 0.8


@pytest.mark.parametrize(
    ("sites", "by_site", "repeats"), [(0, False, 2), (1, False, 2), (2, False, 2), (3, True, 1)]
)
def test_few_sites_give_folds_of_cases_or_one_pass_over_the_sites(sites, by_site, repeats):
    metrics = measure(predict(cohort(sites)))
    assert [metrics[key] for key in ("by_site", "repeats", "folds")] == [by_site, repeats, 3]
    auc = metrics["models"]["both"]["auc"]
    assert auc["ci_low"] < auc["value"] < auc["ci_high"] <= 1


def test_cases_without_a_site_are_spread_over_the_folds():
    cases = cohort()
    rows = predict(cases.assign(site=cases.site.where(cases.index >= 60)))
    assert measure(rows)["cases_without_site"] == 60
    assert (rows[rows.site.isna()].groupby("repeat").fold.nunique() == 3).all()


def test_a_class_that_one_site_holds_gives_a_reason_and_no_number():
    cases = cohort()
    metrics = measure(predict(cases.assign(high=cases.site == "s0")))
    for estimate in (
        metrics["models"]["both"]["auc"],
        metrics["paired"]["both_vs_clinical"]["auc_difference"],
    ):
        assert estimate["value"] is None
        assert "too few cases of a class" in estimate["reason"]


def test_a_declared_table_with_rare_levels_is_paired_on_its_own_cases_and_moves_no_other_model():
    cases = cohort()
    cases["own.x"] = cases.case_id.mask(cases.index % 4 > 0, "common")
    inputs = {"clinical": ["age"], "declared": ["own.x"]}
    rows = predict(cases, inputs)
    metrics = measure(rows, inputs)
    assert metrics["models"]["clinical"] == measure(predict(cases))["models"]["clinical"]
    paired = metrics["paired"]["declared_vs_clinical"]
    shared = auc_within_folds(rows[(rows.model == "clinical") & (rows.index % 4 > 0)])
    assert (paired["cases"], paired["baseline_auc"]["value"]) == (90, pytest.approx(shared))


def test_a_study_trains_ws_s1_again_and_says_that_it_spent_the_test_set(smoke_copy, run_stages):
    changes = {
        "stage_two.nested": {"repeats": 1, "folds": 3, "cases": "all", "retrain_ws_s1": True},
        "stage_two.models": {"clinical": ["clinical"], "ws_s1": ["ws_s1"]},
        "stage_two.select_features": False,
        "statistics.draws": 50,
        "train_weak.fit.rounds": 1,
    }
    set_params(smoke_copy, changes)
    stages = ["cross_validate", "features", "stage_two", "evaluate_tmb", "analyze_tmb", "report"]
    run_stages(smoke_copy, *stages)

    metrics = read_json(smoke_copy / "metrics/tmb.json")
    nested, tested = metrics["nested"]["primary"], metrics["primary"]["cases"]["test"]["compared"]
    rows = read_frame(smoke_copy / "data/stage_two/nested.csv")
    rows = rows.query("threshold == 'primary' and model == 'ws_s1'")
    dealt = read_frame(smoke_copy / "data/cross_validate/folds.csv").set_index("case_id")
    scores = [dealt.loc[row.case_id, f"ws_s1_fold_{row.fold}"] for row in rows.itertuples()]
    expected = auc_within_folds(rows.assign(probability=scores))
    assert nested["models"]["ws_s1"]["auc"]["value"] == pytest.approx(expected)
    assert nested["held_out_cases"] == tested > 0
    assert "spends the test set" in (smoke_copy / "data/report/report.html").read_text()
