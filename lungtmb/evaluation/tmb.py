"""The TMB models side by side, always on the cases that all of them scored."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from lungtmb.stats.roc import auc
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.stats.significance import auc_permutation_p, holm, paired_auc_test
from lungtmb.stats.thresholds import sensitivity_specificity

SUBSETS = {"development": "tmb_train", "test": "tmb_test", "unseen_sites": "unseen_sites"}
BASELINE = "clinical"
FURTHER_PAIRS = [("ws_tmb", "lungcnn_tmb"), ("hybrid", "lungcnn_tmb"), ("hybrid", "ws_tmb")]
# Threshold, model, baseline and subset. Every other paired test is exploratory.
ROLES = {
    ("primary", "lungcnn_tmb", "clinical", "test"): "primary",
    ("primary", "lungcnn_tmb", "clinical", "unseen_sites"): "prespecified",
    ("primary", "ws_tmb", "lungcnn_tmb", "test"): "prespecified",
}
TWO_SIDED = {("ws_tmb", "lungcnn_tmb")}  # neither is expected to win


def compared_cases(predictions: pd.DataFrame, models: list[str], subset: str) -> pd.DataFrame:
    return predictions[predictions[SUBSETS[subset]]].dropna(subset=models)


def tmb_metrics(
    predictions: pd.DataFrame, fitted: Mapping[str, Any], statistics: StatisticsSettings
) -> dict[str, Any]:
    """From stage two's `predictions.csv` and `models.json`."""
    metrics = {
        name: _at_threshold(name, predictions[predictions.threshold == name], each, statistics)
        for name, each in fitted.items()
    }
    exploratory = [
        test
        for each in metrics.values()
        for by_subset in each["paired_tests"].values()
        for test in by_subset.values()
        if test["role"] == "exploratory" and test["p"] is not None
    ]
    for test, adjusted in zip(exploratory, holm(test["p"] for test in exploratory), strict=True):
        test["p_holm"] = adjusted
    return metrics


def _at_threshold(
    name: str, predictions: pd.DataFrame, fitted: Mapping[str, Any], statistics: StatisticsSettings
) -> dict[str, Any]:
    models = fitted["models"]
    subsets = {subset: compared_cases(predictions, list(models), subset) for subset in SUBSETS}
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
            subset: _performance(cases.high, cases[model], saved["operating_point"], statistics)
            for subset, cases in subsets.items()
        }
        for model, saved in models.items()
    }
    paired = {
        f"{model}_vs_{baseline}": {
            subset: _paired(subsets[subset], model, baseline, statistics)
            | {"role": ROLES.get((name, model, baseline, subset), "exploratory")}
            for subset in ("test", "unseen_sites")
        }
        for model, baseline in _pairs(list(models))
    }
    not_run = {model: {"not_run": reason} for model, reason in fitted["not_run"].items()}
    return {"cases": counts, **performance, **not_run, "paired_tests": paired}


def _performance(
    high: pd.Series, scores: pd.Series, operating_point: float, statistics: StatisticsSettings
) -> dict[str, Any]:
    resampling = statistics.model_dump()
    sensitivity, specificity = sensitivity_specificity(high, scores >= operating_point)
    return {
        "auc": auc(high, scores, **resampling).to_json(),
        "p": auc_permutation_p(high, scores, **resampling),
        "sensitivity": sensitivity.to_json(),
        "specificity": specificity.to_json(),
    }


def _paired(
    cases: pd.DataFrame, model: str, baseline: str, statistics: StatisticsSettings
) -> dict[str, Any]:
    test = paired_auc_test(cases.high, cases[model], cases[baseline], **statistics.model_dump())
    p = test.p_two_sided if (model, baseline) in TWO_SIDED else test.p
    return {"auc_difference": test.difference.to_json(), "p": p}


def _pairs(models: list[str]) -> Iterator[tuple[str, str]]:
    wanted = [(model, BASELINE) for model in models if model != BASELINE] + FURTHER_PAIRS
    return (pair for pair in wanted if set(pair) <= set(models))
