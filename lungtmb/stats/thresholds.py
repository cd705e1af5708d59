"""Operating points. A case is called positive when its score is at or above the cut."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from lungtmb.stats.arrays import as_binary, as_labelled_scores, check_lengths
from lungtmb.stats.estimate import Estimate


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


def sensitivity_specificity(labels: ArrayLike, calls: ArrayLike) -> tuple[Estimate, Estimate]:
    positive, called = as_binary(labels, "labels"), as_binary(calls, "calls")
    check_lengths(labels=positive, calls=called)
    return (
        proportion(called[positive], "needs positives"),
        proportion(~called[~positive], "needs negatives"),
    )


def proportion(hits: ArrayLike, if_empty: str = "needs cases") -> Estimate:
    """With Wilson's interval. Near 0 or 1, bootstrap draws are too alike to give one."""
    hits = as_binary(hits, "hits")
    if not len(hits):
        return Estimate.undefined(if_empty)
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Estimate(float(hits.mean()), float(low), float(high))
