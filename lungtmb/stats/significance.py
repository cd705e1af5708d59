"""Permutation tests of AUCs, the intervals that agree with them, and Holm's correction."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import inf, sqrt

import numpy as np
from numpy.typing import ArrayLike

from lungtmb.stats.arrays import Bools, Floats, Numbers, as_labelled_scores, as_numbers
from lungtmb.stats.estimate import ALPHA, Estimate
from lungtmb.stats.resampling import batch_sizes, count_by_row, with_interval
from lungtmb.stats.roc import NEEDS_BOTH_CLASSES, auc_over_cases

TIE_TOLERANCE = 1e-9
TOO_FEW_DRAWS = "no interval: too few draws for a test to reject anything"


@dataclass(frozen=True)
class PairedTest:
    """The AUC gained over a baseline (`difference`), with a one-sided `p` for a gain.

    `difference` has the bootstrap's interval. Each p has an interval of its own, from the same
    swaps, which lies clear of zero just when that p is below 0.05: at 90% for the one-sided test.
    Both p-values are None with under two cases of either class; `difference.reason` says so.
    `interval_at(sides, alpha)` gives the interval for a test at another level.
    """

    difference: Estimate
    p: float | None
    p_two_sided: float | None
    interval: Estimate
    interval_two_sided: Estimate
    interval_at: Callable[[int, float], Estimate] = field(repr=False, compare=False)


def auc_permutation_p(
    labels: ArrayLike, scores: ArrayLike, draws: int = 1000, seed: int = 0
) -> float | None:
    """One-sided p that the AUC exceeds chance. None without both classes."""
    return auc_permutation_test(labels, scores, draws, seed)[1]


def auc_permutation_test(
    labels: ArrayLike, scores: ArrayLike, draws: int = 1000, seed: int = 0
) -> tuple[Estimate, float | None]:
    """The AUC with a 90% interval, and the one-sided p that it exceeds chance.

    The interval lies above 0.5 just when p is below 0.05. It holds each AUC that the observed
    one is within the test's margin of, where the margin narrows towards 0 and 1 as in Wilson's.
    """
    interval_at, p = shuffled_auc(labels, scores, draws, seed)
    return interval_at(ALPHA), p


def shuffled_auc(
    labels: ArrayLike, scores: ArrayLike, draws: int, seed: int
) -> tuple[Callable[[float], Estimate], float | None]:
    """As `auc_permutation_test`, with a function from the test's level to its interval."""
    positive, scores = as_labelled_scores(labels, scores)
    if positive.all() or not positive.any():
        return lambda _: Estimate.undefined(NEEDS_BOTH_CLASSES), None
    ranks, rng = _doubled_ranks(scores), np.random.default_rng(seed)
    rank_sums = [
        rng.permuted(np.tile(ranks, (size, 1)), axis=1) @ positive
        for size in batch_sizes(draws, len(ranks))
    ]
    positives, negatives = int(positive.sum()), int((~positive).sum())
    aucs = (np.hstack([ranks @ positive, *rank_sums]) - positives**2) / (2 * positives * negatives)
    value, null = float(aucs[0]), aucs[1:]

    def interval_at(alpha: float) -> Estimate:
        if np.isinf(k := 4 * (critical_value(null, alpha) - 0.5) ** 2):
            return Estimate(value, reason=TOO_FEW_DRAWS)
        reach = sqrt(k**2 + 4 * k * value * (1 - value))
        low, high = ((2 * value + k + side * reach) / (2 + 2 * k) for side in (-1, 1))
        return Estimate(value, min(max(low, 0), value), max(min(high, 1), value))

    return interval_at, monte_carlo_p(null, value)


def paired_auc_test(
    labels: ArrayLike,
    scores: ArrayLike,
    baseline_scores: ArrayLike,
    draws: int = 1000,
    seed: int = 0,
) -> PairedTest:
    """Compares two models on the same cases, by swapping each case's two ranks at random."""
    positive, scores = as_labelled_scores(labels, scores)
    _, baseline_scores = as_labelled_scores(labels, baseline_scores)
    model, baseline = auc_over_cases(positive, scores), auc_over_cases(positive, baseline_scores)
    gain = replace(
        model, evaluate=lambda weights: model.evaluate(weights) - baseline.evaluate(weights)
    )
    difference = with_interval(gain, draws, seed, NEEDS_BOTH_CLASSES)
    if gain.support < 2:
        return PairedTest(difference, None, None, difference, difference, lambda *_: difference)

    first, second = _doubled_ranks(scores), _doubled_ranks(baseline_scores)
    (observed,), (error,) = _studentised_difference(positive, first[None], second[None])
    rng = np.random.default_rng(seed)
    batches = []
    for size in batch_sizes(draws, len(positive)):
        swap = rng.integers(2, size=(size, len(positive))) * (second - first)
        batches.append(_studentised_difference(positive, first + swap, second - swap)[0])
    null = np.concatenate(batches)

    def interval_at(sides: int, level: float) -> Estimate:
        return inverted_test(gain.value(), error, null if sides == 1 else abs(null), level, limit=1)

    p_values = monte_carlo_p(null, observed), monte_carlo_p(abs(null), abs(observed))
    intervals = interval_at(1, ALPHA), interval_at(2, ALPHA)
    return PairedTest(difference, *p_values, *intervals, interval_at)


def holm(p_values: Iterable[float]) -> list[float]:
    """The p-values after Holm's step-down adjustment, in the order given."""
    raw = as_numbers(list(p_values), "p-values")
    if ((raw < 0) | (raw > 1)).any():
        raise ValueError("p-values must lie between 0 and 1")
    order = np.argsort(raw)
    adjusted = np.empty(len(raw))
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return [min(float(p), 1.0) for p in adjusted]


def holm_level(p_values: Sequence[float]) -> float:
    """The one level at which plain tests of a family decide as Holm's procedure does."""
    rejected = sum(p <= ALPHA for p in holm(p_values))
    return ALPHA / max(1, len(p_values) - max(0, rejected - 1))


def monte_carlo_p(null: Numbers, observed: float) -> float:
    """The share of draws under the null that reach `observed`.

    The observed arrangement counts as one more draw, so p is never 0.
    """
    return (1 + int(np.count_nonzero(null >= observed - TIE_TOLERANCE))) / (1 + len(null))


def critical_value(null: Numbers, alpha: float) -> float:
    """What a statistic must exceed for its `monte_carlo_p` to be below `alpha`."""
    allowed = np.count_nonzero(np.arange(1, len(null) + 1) / (1 + len(null)) < alpha)
    return float(np.sort(null)[-allowed]) + TIE_TOLERANCE if allowed else inf


def inverted_test(
    value: float, error: float, null: Numbers, alpha: float = ALPHA, limit: float = inf
) -> Estimate:
    """`value` with the interval of a test of `value / error`, whose draws are `null`.

    At 0.05, absolute draws give a 95% interval and signed ones a 90% one. It stays within `limit`.
    """
    margin = critical_value(null, alpha) * float(error)
    if np.isinf(margin):
        return Estimate(value, reason=TOO_FEW_DRAWS)
    return Estimate(value, max(value - margin, -limit), min(value + margin, limit))


def _studentised_difference(
    positive: Bools, first: Numbers, second: Numbers
) -> tuple[Floats, Floats]:
    """DeLong's z and standard error for each row of two draws x cases arrays of whole ranks."""
    among_negatives, among_positives = (
        _placements(first[:, side], first[:, ~side])
        - _placements(second[:, side], second[:, ~side])
        for side in (positive, ~positive)
    )
    variance = sum(
        part.var(axis=1, ddof=1) / part.shape[1] for part in (among_negatives, among_positives)
    )
    # The floor makes z zero for identical models, and huge for a gain that every case shares.
    error = np.sqrt(np.maximum(variance, 1e-20))
    return among_negatives.mean(axis=1) / error, error


def _placements(ranks: Numbers, rivals: Numbers) -> Floats:
    """Row by row, the share of rivals that each rank beats, a tie counting half."""
    counts = count_by_row(rivals, bins=max(ranks.max(), rivals.max()) + 1)
    half_wins = 2 * counts.cumsum(axis=1) - counts
    shares: Floats = np.take_along_axis(half_wins, ranks, axis=1) / (2 * rivals.shape[1])
    return shares


def _doubled_ranks(scores: Numbers) -> Numbers:
    """Doubling keeps the mean rank of tied scores a whole number."""
    ranked = np.sort(scores)
    return ranked.searchsorted(scores, "left") + ranked.searchsorted(scores, "right")
