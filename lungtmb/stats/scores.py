"""Measures of a model's case scores besides the AUC: calibration, precision and operating points.

A case is called positive when its score is at or above the cut.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from lungtmb.stats.arrays import Floats, as_binary, as_labelled_scores, check_lengths
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import Statistic, ratio, with_interval
from lungtmb.stats.roc import NEEDS_BOTH_CLASSES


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
    """The sensitivity and the specificity of binary calls, with Wilson's intervals."""
    positive, called = as_binary(labels, "labels"), as_binary(calls, "calls")
    check_lengths(labels=positive, calls=called)
    return (
        proportion(called[positive], "needs positives"),
        proportion(~called[~positive], "needs negatives"),
    )


def proportion(hits: ArrayLike, if_empty: str = "needs cases") -> Estimate:
    """The share of `hits` that are true, with Wilson's interval.

    Near 0 or 1, bootstrap draws are too alike to give one.
    """
    hits = as_binary(hits, "hits")
    if not len(hits):
        return Estimate.undefined(if_empty)
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Estimate(float(hits.mean()), float(low), float(high))


def average_precision(
    labels: ArrayLike, scores: ArrayLike, draws: int = 1000, seed: int = 0
) -> Estimate:
    """The mean, over positives, of the precision when cutting at that positive's score."""
    positive, scores = as_labelled_scores(labels, scores)
    support = int(min(positive.sum(), (~positive).sum()))
    if not support:
        return Estimate.undefined(NEEDS_BOTH_CLASSES)
    best_first = np.argsort(scores)[::-1]
    last_called = len(scores) - 1 - np.sort(scores).searchsorted(scores[positive])

    def evaluate(weights: Floats) -> Floats:
        ranked = weights[:, best_first]
        called = ranked.cumsum(axis=1)[:, last_called]
        found = (ranked * positive[best_first]).cumsum(axis=1)[:, last_called]
        own = weights[:, positive]
        # Where nothing is called the positive itself was not drawn, so its term is 0.
        return ratio((own * found / called.clip(min=1)).sum(axis=1), own.sum(axis=1))

    return with_interval(Statistic(evaluate, len(scores), support), draws, seed, NEEDS_BOTH_CLASSES)


def brier_score(
    labels: ArrayLike, probabilities: ArrayLike, draws: int = 1000, seed: int = 0
) -> Estimate:
    """The mean squared difference between probability and label."""
    positive, probabilities = as_labelled_scores(labels, probabilities)
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise ValueError("probabilities must lie between 0 and 1")
    errors = (probabilities.astype(float) - positive) ** 2
    mean = Statistic(
        lambda weights: ratio(weights @ errors, weights.sum(axis=1)), len(errors), len(errors)
    )
    return with_interval(mean, draws, seed, "needs cases")
