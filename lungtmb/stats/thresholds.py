"""Operating points. A case is called positive when its score is at or above the cut."""

import numpy as np
from numpy.typing import ArrayLike

from lungtmb.stats.arrays import Bools, as_binary, as_labelled_scores, check_lengths
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import TAIL, Statistic, ratio, with_interval


def balanced_threshold(labels: ArrayLike, scores: ArrayLike) -> float:
    """The cut with the greatest sensitivity plus specificity; among equals, the most even."""
    positive, scores = as_labelled_scores(labels, scores)
    if positive.all() or not positive.any():
        raise ValueError("a balanced threshold needs both positives and negatives")
    cuts = np.unique(scores)
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    # Whole numbers over a common denominator, so that equal cuts compare equal.
    sensitivity = (len(positives) - positives.searchsorted(cuts)) * len(negatives)
    specificity = negatives.searchsorted(cuts) * len(positives)
    best_first = np.lexsort([abs(sensitivity - specificity), -(sensitivity + specificity)])
    return float(cuts[best_first[0]])


def threshold_for_sensitivity(labels: ArrayLike, scores: ArrayLike, sensitivity: float) -> float:
    """The highest cut that finds at least this share of the positives."""
    positive, scores = as_labelled_scores(labels, scores)
    if not 0 < sensitivity <= 1:
        raise ValueError(f"sensitivity must be above 0 and at most 1, not {sensitivity}")
    if not positive.any():
        raise ValueError("a threshold for a sensitivity needs positives")
    cuts = np.sort(scores[positive])[::-1]
    found = np.arange(1, len(cuts) + 1) / len(cuts)
    return float(cuts[found.searchsorted(sensitivity)])


def sensitivity_specificity(
    labels: ArrayLike, calls: ArrayLike, draws: int = 1000, seed: int = 0
) -> tuple[Estimate, Estimate]:
    positive, called = as_binary(labels, "labels"), as_binary(calls, "calls")
    check_lengths(labels=positive, calls=called)
    return (
        _share(called, positive, draws, seed, "needs positives"),
        _share(~called, ~positive, draws, seed, "needs negatives"),
    )


def _share(hits: Bools, among: Bools, draws: int, seed: int, if_undefined: str) -> Estimate:
    cases = int(among.sum())
    share = Statistic(
        lambda weights: ratio(weights @ (hits & among), weights @ among), len(among), cases
    )
    # At 0 or 1 every draw is alike and would claim certainty, so give the exact binomial bound.
    if share.value() == 1:
        return Estimate(1.0, TAIL ** (1 / cases), 1.0)
    if share.value() == 0:
        return Estimate(0.0, 0.0, 1 - TAIL ** (1 / cases))
    return with_interval(share, draws, seed, if_undefined)
