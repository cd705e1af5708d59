"""The area under the ROC curve, over cases or over patches that cluster in slides."""

from dataclasses import replace
from statistics import harmonic_mean

import numpy as np
from numpy.typing import ArrayLike

from lungtmb.stats.arrays import (
    Bools,
    Floats,
    Groups,
    Integers,
    Numbers,
    as_indices,
    as_labelled_scores,
    as_numbers,
    as_slide_numbers,
    check_lengths,
)
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import Statistic, ratio, with_interval

NEEDS_BOTH_CLASSES = "needs both positives and negatives"


def auc(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: Groups | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> Estimate:
    """The area under the ROC curve, with its 95% interval.

    A tie counts half. `groups` names each item's slide, and makes slides the sampling unit.
    """
    positive, scores = as_labelled_scores(labels, scores)
    slides = None if groups is None else patches_by_slide(groups, positive)
    return with_interval(_auc_statistic(positive, scores, slides), draws, seed, NEEDS_BOTH_CLASSES)


def one_vs_rest_aucs(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: Groups | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> tuple[list[Estimate], Estimate]:
    """The AUC of each column of `scores` (patches x classes), and the mean of those defined.

    Label -1 is a class with no column, and so a negative for every class.
    """
    classes, scores = as_indices(labels, "labels"), as_numbers(scores, "scores", ndim=2)
    check_lengths(labels=classes, scores=scores)
    if ((classes < -1) | (classes >= scores.shape[1])).any():
        raise ValueError(f"labels must be class indices up to {scores.shape[1] - 1}, or -1")
    slides = None if groups is None else patches_by_slide(groups, classes)
    by_class = [_auc_statistic(classes == k, column, slides) for k, column in enumerate(scores.T)]
    estimates = [with_interval(each, draws, seed, NEEDS_BOTH_CLASSES) for each in by_class]
    defined = [each for each in by_class if each.support]
    if not defined:
        return estimates, Estimate.undefined("needs at least two classes")
    return estimates, with_interval(mean_auc(defined), draws, seed, NEEDS_BOTH_CLASSES)


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """The false and true positive rates as the cut falls, less the points within an even run."""
    positive, scores = as_labelled_scores(labels, scores)
    _, rank = np.unique(-scores, return_inverse=True)
    steps = np.array([np.bincount(rank, side) for side in (~positive, positive)])
    turns = np.append((steps[:, 1:] != steps[:, :-1]).any(axis=0), True)
    turns[0] = True
    false, true = np.insert(steps.cumsum(axis=1)[:, turns], 0, 0, axis=1)
    return false / false[-1], true / true[-1]


def mean_auc(by_class: list[Statistic]) -> Statistic:
    """The unweighted mean of the classes' AUCs, as a statistic."""
    return replace(
        by_class[0],
        evaluate=lambda weights: np.mean([each.evaluate(weights) for each in by_class], axis=0),
        # Rare classes bring most of the variance, but the rarest alone makes t far too wide.
        support=round(harmonic_mean([each.support for each in by_class])),
    )


def auc_over_cases(positive: Bools, scores: Numbers) -> Statistic:
    """The AUC as a statistic of weights on cases.

    Sorts once, so that a draw is a running sum of the negatives' weights.
    """
    order = np.argsort(scores)
    positives, negatives = order[positive[order]], order[~positive[order]]
    below = np.searchsorted(scores[negatives], scores[positives], "left")
    below_or_tied = np.searchsorted(scores[negatives], scores[positives], "right")

    def evaluate(weights: Floats) -> Floats:
        running = np.zeros((len(weights), len(negatives) + 1))
        np.cumsum(weights.take(negatives, axis=1), axis=1, out=running[:, 1:])
        beaten = (running.take(below, axis=1) + running.take(below_or_tied, axis=1)) / 2
        own = weights.take(positives, axis=1)
        return ratio((own * beaten).sum(axis=1), own.sum(axis=1) * running[:, -1])

    return Statistic(evaluate, len(scores), support=min(len(positives), len(negatives)))


def auc_over_slides(positive: Bools, scores: Numbers, slides: list[Integers]) -> Statistic:
    """The AUC of patches as a statistic of weights on slides.

    Counts wins once for each pair of slides, so that a draw never touches a patch.
    """
    by_slide = [(scores[patches], positive[patches]) for patches in slides]
    positives = [values[is_positive] for values, is_positive in by_slide]
    negatives = [values[~is_positive] for values, is_positive in by_slide]
    wins = _wins_between_slides(positives, negatives)
    sizes = np.array([[*map(len, positives)], [*map(len, negatives)]])

    def evaluate(weights: Floats) -> Floats:
        pairs = (weights @ sizes.T).prod(axis=1)
        return ratio((weights @ wins * weights).sum(axis=1), pairs)

    support = int(np.count_nonzero(sizes, axis=1).min())
    return Statistic(evaluate, len(slides), support, clustered=True)


def patches_by_slide(groups: Groups, patches: Numbers) -> list[Integers]:
    """For each slide that `groups` names, the indices of its patches."""
    numbers = as_slide_numbers(groups, patches)
    return np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])


def _wins_between_slides(positives: list[Numbers], negatives: list[Numbers]) -> Floats:
    """Entry [i, j] is how often a positive of slide i outranks a negative of slide j."""
    slides = len(positives)
    pooled = np.concatenate(positives)
    order = np.argsort(pooled)
    ranked = pooled[order]
    owners = np.repeat(np.arange(slides), [*map(len, positives)])[order]
    wins = np.empty((slides, slides))
    for slide, rivals in enumerate(map(np.sort, negatives)):
        # A rival yields half a win from the first positive that ties it, half from the first above.
        steps = np.concatenate([ranked.searchsorted(rivals), ranked.searchsorted(rivals, "right")])
        half_wins = np.bincount(steps, minlength=len(ranked) + 1)[:-1].cumsum()
        wins[:, slide] = np.bincount(owners, half_wins, minlength=slides) / 2
    return wins


def _auc_statistic(positive: Bools, scores: Numbers, slides: list[Integers] | None) -> Statistic:
    if slides is None:
        return auc_over_cases(positive, scores)
    return auc_over_slides(positive, scores, slides)
