"""Measures of a model's case scores other than the AUC."""

import numpy as np
from numpy.typing import ArrayLike

from lungtmb.stats.arrays import Floats, as_labelled_scores
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import Statistic, ratio, with_interval
from lungtmb.stats.roc import NEEDS_BOTH_CLASSES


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
