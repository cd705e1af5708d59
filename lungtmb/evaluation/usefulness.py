"""Beyond the AUC: whether one model's probabilities can be believed, and what they would save."""

from collections.abc import Iterator

import pandas as pd

from lungtmb.evaluation.few_cases import case_auc, guarded, smaller_class
from lungtmb.evaluation.rows import Row, estimate_columns
from lungtmb.evaluation.settings import AnalysisSettings
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.scoring import average_precision, brier_score
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.stats.thresholds import proportion, threshold_for_sensitivity

SUBGROUPS = ["site", "sex", "smoking"]


def score_rows(cases: pd.DataFrame, model: str, statistics: StatisticsSettings) -> Iterator[Row]:
    """`uninformed` is what predicting the share of TMB-high cases for everyone would score."""
    share = cases.high.mean()
    for measure, uninformed in [(average_precision, share), (brier_score, share * (1 - share))]:
        estimate = guarded(measure(cases.high, cases[model], **statistics.model_dump()), cases.high)
        keys = {"measure": measure.__name__, "cases": len(cases)}
        yield {**keys, **estimate_columns(estimate), "uninformed": uninformed}


def calibration_rows(cases: pd.DataFrame, model: str, bins: int) -> Iterator[Row]:
    """The TMB-high share in bins of about equally many cases. Ties share a bin."""
    for _, group in cases.groupby((cases[model].rank(method="min") - 1) * bins // len(cases)):
        observed = estimate_columns(proportion(group.high))
        yield {"cases": len(group), "predicted": group[model].mean(), **observed}


def triage_rows(
    cases: pd.DataFrame, development: pd.DataFrame, model: str, sensitivities: list[float]
) -> Iterator[Row]:
    """Patients below the cut are spared sequencing. The cut is set on development cases."""
    for wanted in sensitivities if development.high.any() else []:
        cut = threshold_for_sensitivity(development.high, development[model], wanted)
        spared = cases[model] < cut
        yield {
            "wanted_sensitivity": wanted,
            "cut": cut,
            "cases": len(cases),
            "spared": int(spared.sum()),
            "missed": int((spared & cases.high).sum()),
            **_prefixed("spared_share", proportion(spared)),
            **_prefixed("sensitivity", proportion(~spared[cases.high])),
            "reason": None if cases.high.any() else "no positive case",
        }


def subgroup_rows(
    cases: pd.DataFrame, model: str, settings: AnalysisSettings, statistics: StatisticsSettings
) -> Iterator[Row]:
    fewest = settings.min_cases_per_class
    for by in SUBGROUPS:
        for name, group in cases.groupby(by):
            row: Row = {"by": by, "group": name, "cases": len(group)}
            if smaller_class(group.high) >= fewest:
                estimate = case_auc(group.high, group[model], statistics)
                yield {**row, "high": int(group.high.sum()), **estimate_columns(estimate)}
            else:  # without the count, which could tell one patient's status
                undefined = Estimate.undefined(f"under {fewest} cases of a class")
                yield {**row, "high": None, **estimate_columns(undefined)}


def _prefixed(name: str, estimate: Estimate) -> Row:
    return {name: estimate.value, f"{name}_low": estimate.ci_low, f"{name}_high": estimate.ci_high}
