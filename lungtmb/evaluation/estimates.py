"""Estimates as the metrics give them: without an interval if the cases are too few.

Two high cases that happen to rank first are first in every bootstrap draw, which would give an AUC
of 1 [1, 1].
"""

from numpy.typing import ArrayLike

from lungtmb.cohort.folds import smaller_class
from lungtmb.cohort.target import FEWEST_CASES
from lungtmb.stats.estimate import Estimate, StatisticsSettings
from lungtmb.stats.roc import auc

FEWEST_ANNOTATED_CASES = 3  # two may agree by luck, and nothing would show it
TOO_FEW = f"under {FEWEST_CASES} cases of a class"
Row = dict[str, object]


def has_enough(high: ArrayLike) -> bool:
    """Whether both classes have enough cases for an interval."""
    return smaller_class(high) >= FEWEST_CASES


def guarded(estimate: Estimate, high: ArrayLike) -> Estimate:
    """The estimate, without its interval unless both classes have enough cases."""
    if estimate.value is None or has_enough(high):
        return estimate
    return Estimate(estimate.value, reason=f"no interval: {TOO_FEW}")


def guarded_over_patches(estimate: Estimate, annotated_cases: int) -> Estimate:
    """An estimate over patches, without its interval if they come from too few cases."""
    if estimate.value is None or annotated_cases >= FEWEST_ANNOTATED_CASES:
        return estimate
    return Estimate(estimate.value, reason=f"no interval: under {FEWEST_ANNOTATED_CASES} cases")


def case_auc(high: ArrayLike, scores: ArrayLike, statistics: StatisticsSettings) -> Estimate:
    """The AUC of one score for each case, with an interval if the cases are enough."""
    return guarded(auc(high, scores, **statistics.model_dump()), high)


def estimate_columns(estimate: Estimate) -> Row:
    """An estimate as columns of a table's row."""
    names = ("value", "ci_low", "ci_high", "reason", "degenerate_draws")
    return {name: getattr(estimate, name) for name in names}
