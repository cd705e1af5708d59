"""The TMB models side by side, on cases that the models compared all scored."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.cohort.settings import EMBEDDINGS
from lungtmb.cohort.target import FEWEST_CASES
from lungtmb.evaluation.estimates import case_auc, guarded, has_enough
from lungtmb.evaluation.question import EXPLORATORY, Question, QuestionSettings, settle
from lungtmb.models.registry import added_models
from lungtmb.stats.estimate import ALPHA, Estimate, StatisticsSettings
from lungtmb.stats.roc import auc_over_cases
from lungtmb.stats.scores import rank_correlation, sensitivity_specificity
from lungtmb.stats.significance import holm, holm_level, paired_auc_test, shuffled_auc
from lungtmb.tmb.blocks import Kind, encoder_scores, of_kind
from lungtmb.tmb.settings import SELECTED_MODEL

SUBSETS = {"development": "tmb_train", "test": "tmb_test", "unseen_sites": "unseen_sites"}
TEST_SUBSETS = ["test", "unseen_sites"]
CHANCE_AUC = 0.5
INTERVAL_AT = "interval_at"  # in a test's result, until Holm's procedure has found its level


def tmb_metrics(
    predictions: pd.DataFrame,
    fitted: Mapping[str, Any],
    statistics: StatisticsSettings,
    question: Question | None = None,
    burdens: pd.Series | None = None,
) -> dict[str, Any]:
    """Each model's performance and the paired tests, at each threshold and on each subset.

    `predictions` and `fitted` are stage two's `predictions.csv` and `models.json`. Without a
    `question`, it is the one that default settings give. With `burdens`, by case ID, each model
    also gets its rank correlation with them.
    """
    question = question or settle(QuestionSettings(), fitted)
    metrics = {
        name: _at_threshold(
            name, predictions[predictions.threshold == name], each, statistics, question, burdens
        )
        for name, each in fitted.items()
    }
    keys = [
        (name, model, baseline, subset)
        for name, each in fitted.items()
        for model, baseline in [*question.pairs(each["models"]), *product(each["models"], [None])]
        for subset in TEST_SUBSETS
    ]
    tests = {key: result_of_test(metrics[key[0]], *key[1:]) for key in keys}
    intervals_at = {key: test.pop(INTERVAL_AT, None) for key, test in tests.items()}
    unplanned = [k for k in keys if question.role(*k) == EXPLORATORY and tests[k]["p"] is not None]
    for family in ([key for key in unplanned if key[2]], [key for key in unplanned if not key[2]]):
        p_values = [tests[key]["p"] for key in family]
        level = holm_level(p_values)
        for key, adjusted in zip(family, holm(p_values), strict=True):
            tests[key] |= {"p_holm": adjusted, "holm_interval": intervals_at[key](level)}
    return metrics


def development_summary(metrics: Mapping[str, Any], models: Iterable[str]) -> dict[str, Any]:
    """What `dvc metrics` shows of one threshold's metrics: each model's AUC, and its own count."""
    results = {model: metrics[model]["development"] for model in models}
    return {
        "cases": metrics["cases"]["development"]["compared"],
        "development_auc": {model: each["auc"]["value"] for model, each in results.items()},
        "development_cases": {model: each["cases"] for model, each in results.items()},
    }


def compared_cases(predictions: pd.DataFrame, models: list[str], subset: str) -> pd.DataFrame:
    """The rows of a subset's cases that all of `models` scored."""
    gaps = np.any([predictions[model].isna() for model in models], axis=0)
    return predictions[predictions[SUBSETS[subset]].to_numpy(bool) & ~gaps]


def core_models(models: Mapping[str, Any]) -> list[str]:
    """The built-in models, whose shared cases are those that every model is judged on.

    Gaps in a declared table, in one encoder's files or in an added model's scores must not move the
    other results. `selected` is trained on the cases of every table that it may pick from, even if
    it picks none.
    """
    inputs = {name: saved["regression"]["inputs"] for name, saved in models.items()}
    columns = {column for own in inputs.values() for column in own}
    with_gaps = {*of_kind(Kind.DECLARED, columns), *added_models()}
    if (encoders := encoder_scores(columns)) != [EMBEDDINGS]:  # which alone has every case
        with_gaps.update(encoders)
    return [n for n, own in inputs.items() if n != SELECTED_MODEL and with_gaps.isdisjoint(own)]


def ranking_aucs(cases: pd.DataFrame, models: list[str]) -> dict[str, float | None]:
    """Each model's AUC, less any advantage that it has from scoring only some of the `cases`.

    The yardstick is the best of the models that scored the most cases. A model ranks above it only
    by beating it on the cases that both scored.
    """

    def shared_auc(model: str, other: str) -> float:
        both = cases.dropna(subset=[model, other])
        return auc_over_cases(both.high.to_numpy(bool), both[model].to_numpy(float)).value()

    own = pd.Series({model: shared_auc(model, model) for model in models}, dtype=float).dropna()
    ranking: dict[str, float | None] = dict.fromkeys(models)
    best = max(own.index, key=lambda name: (cases[name].count(), own[name]), default="")
    for model in own.index:
        value = shared_auc(model, best) + (own[best] - shared_auc(best, model))
        ranking[model] = None if np.isnan(value) else float(value)
    return ranking


def headline_merit(development_auc: float | None, ranking_auc: float | None) -> tuple[bool, float]:
    """What orders the models for `predict`: whether one beats chance, and then its ranking AUC."""
    return (development_auc or 0) > CHANCE_AUC, ranking_auc or development_auc or 0


def result_of_test(
    metrics: Mapping[str, Any], model: str, baseline: str | None, subset: str
) -> dict[str, Any]:
    """The part of one threshold's metrics that holds a test's p. No baseline means chance."""
    tests = metrics["paired_tests"][f"{model}_vs_{baseline}"] if baseline else metrics[model]
    result: dict[str, Any] = tests[subset]
    return result


def _at_threshold(
    name: str,
    predictions: pd.DataFrame,
    fitted: Mapping[str, Any],
    statistics: StatisticsSettings,
    question: Question,
    burdens: pd.Series | None,
) -> dict[str, Any]:
    models = fitted["models"]
    core = core_models(models)
    scored = predictions.dropna(subset=list(models), how="all") if models else predictions
    subsets = {subset: compared_cases(scored, core, subset) for subset in SUBSETS}
    counts = {
        subset: {
            "compared": len(cases),
            "high": int(cases.high.sum()),
            "omitted": int(predictions[SUBSETS[subset]].sum()) - len(cases),
        }
        for subset, cases in subsets.items()
    }
    performance = {
        model: {
            subset: _performance(cases, model, subset, saved["operating_point"], statistics)
            | ({} if burdens is None else _burden_correlation(cases, model, burdens, statistics))
            for subset, cases in subsets.items()
        }
        for model, saved in models.items()
    }
    for model, value in ranking_aucs(subsets["development"], list(models)).items():
        performance[model]["development"]["ranking_auc"] = value
    paired = {
        "_vs_".join(pair): {
            subset: _paired(subsets[subset], *pair, question.sides(name, *pair, subset), statistics)
            | {"role": question.role(name, *pair, subset)}
            for subset in TEST_SUBSETS
        }
        for pair in question.pairs(models)
    }
    not_run = {model: {"not_run": reason} for model, reason in fitted["not_run"].items()}
    return {"cases": counts, **performance, **not_run, "paired_tests": paired}


def _performance(
    cases: pd.DataFrame, model: str, subset: str, cut: float, statistics: StatisticsSettings
) -> dict[str, Any]:
    cases, resampling = cases.dropna(subset=model), statistics.model_dump()
    if cases.empty:
        nothing = Estimate.undefined("no case to score").to_json()
        return {
            "cases": 0,
            "high": 0,
            "auc": nothing,
            "p": None,
            "sensitivity": nothing,
            "specificity": nothing,
        }
    sensitivity, specificity = sensitivity_specificity(cases.high, cases[model] >= cut)
    # Cross-validated predictions depend on each other's labels, so shuffling those is no null.
    against_chance: dict[str, Any] = {"p": None}
    if subset != "development":
        interval_at, p = shuffled_auc(cases.high, cases[model], **resampling)
        against_chance = {"p": p, **_test_intervals(interval_at, cases.high, sides=1)}
    return {
        "cases": len(cases),
        "high": int(cases.high.sum()),
        "auc": case_auc(cases.high, cases[model], statistics).to_json(),
        **against_chance,
        "sensitivity": sensitivity.to_json(),
        "specificity": specificity.to_json(),
    }


def _paired(
    cases: pd.DataFrame, model: str, baseline: str, sides: int, statistics: StatisticsSettings
) -> dict[str, Any]:
    cases = cases.dropna(subset=[model, baseline])
    test = paired_auc_test(cases.high, cases[model], cases[baseline], **statistics.model_dump())
    p = test.p if sides == 1 else test.p_two_sided
    return {
        "cases": len(cases),
        "high": int(cases.high.sum()),
        "auc_difference": guarded(test.difference, cases.high).to_json(),
        "p": p if has_enough(cases.high) else None,
        **_test_intervals(partial(test.interval_at, sides), cases.high, sides),
        "sides": sides,
    }


def _test_intervals(
    interval_at: Callable[[float], Estimate], high: pd.Series, sides: int
) -> dict[str, Any]:
    """The interval that agrees with a test. A one-sided test at 5% leaves 5% at each end."""

    def at(alpha: float) -> dict[str, Any]:
        return guarded(interval_at(alpha), high).to_json() | {"level": 1 - 2 * alpha / sides}

    return {"test_interval": at(ALPHA), INTERVAL_AT: at}


def _burden_correlation(
    cases: pd.DataFrame, model: str, burdens: pd.Series, statistics: StatisticsSettings
) -> dict[str, Any]:
    """A burden that is only a bound, such as <1, has no rank and is left out."""
    known = pd.DataFrame({"score": cases[model], "burden": cases.case_id.map(burdens)}).dropna()
    estimate = rank_correlation(known.score, known.burden, **statistics.model_dump())
    if estimate.value is not None and len(known) < 2 * FEWEST_CASES:
        estimate = Estimate(estimate.value, reason=f"no interval: under {2 * FEWEST_CASES} cases")
    return {"burden_correlation": estimate.to_json() | {"cases": len(known)}}
