"""Permutation tests of AUCs, and the correction for making many tests."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lungtmb.stats.arrays import Bools, Floats, Numbers, as_labelled_scores, as_numbers
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import batch_sizes, count_by_row, with_interval
from lungtmb.stats.roc import NEEDS_BOTH_CLASSES, auc_over_cases

TIE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class PairedTest:
    """The AUC gained over a baseline (`difference`), with a one-sided `p` for a gain.

    Both p-values are None with under two cases of either class; `difference.reason` says so.
    """

    difference: Estimate
    p: float | None
    p_two_sided: float | None


def auc_permutation_p(
    labels: ArrayLike, scores: ArrayLike, draws: int = 1000, seed: int = 0
) -> float | None:
    """One-sided p that the AUC exceeds chance. None without both classes."""
    positive, scores = as_labelled_scores(labels, scores)
    if positive.all() or not positive.any():
        return None
    ranks = _doubled_ranks(scores)
    rng = np.random.default_rng(seed)
    rank_sums = [
        rng.permuted(np.tile(ranks, (size, 1)), axis=1) @ positive
        for size in batch_sizes(draws, len(ranks))
    ]
    return monte_carlo_p(np.concatenate(rank_sums), ranks[positive].sum())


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
        return PairedTest(difference, None, None)

    first, second = _doubled_ranks(scores), _doubled_ranks(baseline_scores)
    observed = _studentised_difference(positive, first[None], second[None])[0]
    rng = np.random.default_rng(seed)
    batches = []
    for size in batch_sizes(draws, len(positive)):
        swap = rng.integers(2, size=(size, len(positive))) * (second - first)
        batches.append(_studentised_difference(positive, first + swap, second - swap))
    null = np.concatenate(batches)
    return PairedTest(
        difference, monte_carlo_p(null, observed), monte_carlo_p(abs(null), abs(observed))
    )


def holm(p_values: Iterable[float]) -> list[float]:
    """The p-values after Holm's step-down adjustment, in the order given."""
    raw = as_numbers(list(p_values), "p-values")
    if ((raw < 0) | (raw > 1)).any():
        raise ValueError("p-values must lie between 0 and 1")
    order = np.argsort(raw)
    adjusted = np.empty(len(raw))
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return [min(float(p), 1.0) for p in adjusted]


def monte_carlo_p(null: Numbers, observed: float) -> float:
    """The share of draws under the null that reach `observed`.

    The observed arrangement counts as one more draw, so p is never 0.
    """
    return (1 + int(np.count_nonzero(null >= observed - TIE_TOLERANCE))) / (1 + len(null))


def _studentised_difference(positive: Bools, first: Numbers, second: Numbers) -> Floats:
    """DeLong's z for each row of two draws x cases arrays of whole-number ranks."""
    among_negatives, among_positives = (
        _placements(first[:, side], first[:, ~side])
        - _placements(second[:, side], second[:, ~side])
        for side in (positive, ~positive)
    )
    variance = sum(
        part.var(axis=1, ddof=1) / part.shape[1] for part in (among_negatives, among_positives)
    )
    # The floor makes z zero for identical models, and huge for a gain that every case shares.
    z: Floats = among_negatives.mean(axis=1) / np.sqrt(np.maximum(variance, 1e-20))
    return z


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
