"""Measures of a model's case scores besides the AUC: calibration, usefulness and operating points.

A case is called positive when its score is at or above the cut.
"""

from collections.abc import Callable
from math import sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from lungtmb.stats.arrays import (
    Bools,
    Floats,
    Numbers,
    as_binary,
    as_labelled_scores,
    as_numbers,
    check_lengths,
)
from lungtmb.stats.coefficients import MAX_LOG_ODDS, LogisticFits, logistic
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import (
    TAIL,
    Statistic,
    bootstrap_weights,
    percentile_estimate,
    ratio,
    with_interval,
)
from lungtmb.stats.roc import NEEDS_BOTH_CLASSES

Z = NormalDist().inv_cdf(1 - TAIL)  # standard errors on each side of an interval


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
    count, share = len(hits), float(hits.mean())
    middle = (2 * count * share + Z**2) / (2 * (count + Z**2))
    reach = Z / (2 * (count + Z**2)) * sqrt(4 * count * share * (1 - share) + Z**2)
    return Estimate(share, middle - reach if share else 0.0, middle + reach if share < 1 else 1.0)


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
    positive, probabilities = _labelled_probabilities(labels, probabilities)
    errors = (probabilities - positive) ** 2
    mean = Statistic(
        lambda weights: ratio(weights @ errors, weights.sum(axis=1)), len(errors), len(errors)
    )
    return with_interval(mean, draws, seed, "needs cases")


def calibration_intercept(labels: ArrayLike, probabilities: ArrayLike) -> Estimate:
    """What must be added to every case's log odds to match the share of positives. 0 is ideal.

    This is calibration in the large, with the slope held at 1. The interval is Wald's.
    """
    positive, log_odds = _labelled_log_odds(labels, probabilities)
    if positive.all() or not positive.any():
        return Estimate.undefined(NEEDS_BOTH_CLASSES)
    shift, step, positives = 0.0, float(MAX_LOG_ODDS), positive.sum()
    while step > 1e-13:  # bisection, which no probability of 0 or 1 can throw off
        shift -= step * np.sign(logistic(log_odds + shift).sum() - positives)
        step /= 2
    chances = logistic(log_odds + shift)
    return _wald(shift, information=float(chances @ (1 - chances)))


def calibration_slope(labels: ArrayLike, probabilities: ArrayLike) -> Estimate:
    """The coefficient of the log odds in a logistic regression of the labels. 1 is ideal.

    Below 1, the probabilities are too extreme. The interval is Wald's.
    """
    positive, log_odds = _labelled_log_odds(labels, probabilities)
    if positive.all() or not positive.any():
        return Estimate.undefined(NEEDS_BOTH_CLASSES)
    if np.ptp(log_odds) < 1e-9:
        return Estimate.undefined("every case has the same probability")
    high, low = log_odds[positive], log_odds[~positive]
    if high.min() >= low.max() or low.min() >= high.max():
        return Estimate.undefined("the classes do not overlap, so the slope is unbounded")
    standardised = (log_odds - log_odds.mean()) / log_odds.std()
    ((intercept, slope),) = LogisticFits(standardised[:, None], np.inf).fit(positive[None])
    if np.isnan(slope):
        return Estimate.undefined("the classes hardly overlap, so the slope cannot be fitted")
    chances = logistic(intercept + slope * standardised)
    variances = chances * (1 - chances)
    information = variances @ (log_odds - np.average(log_odds, weights=variances)) ** 2
    return _wald(slope / log_odds.std(), float(information))


def net_benefits(
    labels: ArrayLike, probabilities: ArrayLike, cuts: ArrayLike, draws: int = 1000, seed: int = 0
) -> list[Estimate]:
    """A decision curve: at each cut, true positives less weighted false positives, for each case.

    A false positive weighs the odds of the cut, as Vickers and Elkin (2006) define it.
    """
    positive, probabilities = _labelled_probabilities(labels, probabilities)
    cuts = as_numbers(cuts, "cuts")
    if ((cuts < 0) | (cuts >= 1)).any():
        raise ValueError("cuts must be at least 0 and below 1")
    if not len(positive):
        return [Estimate.undefined("needs cases")] * len(cuts)
    gains = (probabilities[:, None] >= cuts) * np.where(positive[:, None], 1, -cuts / (1 - cuts))
    drawn = np.vstack([each @ gains for each in bootstrap_weights(len(gains), draws, seed)])
    return list(map(percentile_estimate, gains.mean(axis=0).tolist(), drawn.T / len(gains)))


def rank_correlation(
    first: ArrayLike, second: ArrayLike, draws: int = 1000, seed: int = 0
) -> Estimate:
    """Spearman's correlation of two values of each case. Ties share their mean rank."""
    first, second = as_numbers(first, "first"), as_numbers(second, "second")
    check_lengths(first=first, second=second)
    rankers = _ranker(first), _ranker(second)

    def evaluate(weights: Floats) -> Floats:
        x, y = (centred_ranks(weights) for centred_ranks in rankers)
        spreads = (weights * x**2).sum(axis=1) * (weights * y**2).sum(axis=1)
        return ratio((weights * x * y).sum(axis=1), np.sqrt(spreads))

    correlation = Statistic(evaluate, len(first), len(first), lowest=-1)
    return with_interval(correlation, draws, seed, "needs cases that differ in both values")


def _ranker(values: Numbers) -> Callable[[Floats], Floats]:
    """A function from weights on cases to their ranks among the drawn cases, less the mean."""
    order = np.argsort(values)
    below, below_or_tied = (values[order].searchsorted(values, side) for side in ("left", "right"))

    def centred_ranks(weights: Floats) -> Floats:
        running = np.zeros((len(weights), len(values) + 1))
        np.cumsum(weights.take(order, axis=1), axis=1, out=running[:, 1:])
        doubled = running.take(below, axis=1) + running.take(below_or_tied, axis=1)
        return np.asarray((doubled - running[:, -1:]) / 2)

    return centred_ranks


def _labelled_probabilities(labels: ArrayLike, probabilities: ArrayLike) -> tuple[Bools, Floats]:
    positive, probabilities = as_labelled_scores(labels, probabilities)
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise ValueError("probabilities must lie between 0 and 1")
    return positive, probabilities.astype(float)


def _labelled_log_odds(labels: ArrayLike, probabilities: ArrayLike) -> tuple[Bools, Floats]:
    positive, probabilities = _labelled_probabilities(labels, probabilities)
    with np.errstate(divide="ignore"):
        log_odds = np.log(probabilities / (1 - probabilities))
    return positive, log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)


def _wald(value: float, information: float) -> Estimate:
    margin = float(Z / np.sqrt(information))
    return Estimate(float(value), float(value) - margin, float(value) + margin)
