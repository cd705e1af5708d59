"""Agreement among raters. `ratings` is items x raters; a negative entry is a missing rating."""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from lungtmb.stats.arrays import Floats, Groups, Integers, as_indices, as_slide_numbers
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import Statistic, ratio, with_interval

NEEDS_TWO_RATERS = "no item has two or more ratings"


def fleiss_kappa(
    ratings: ArrayLike, groups: Groups | None = None, draws: int = 1000, seed: int = 0
) -> Estimate:
    """Fleiss' kappa with its interval. `groups` names each item's slide.

    Every item with two or more ratings counts equally, however many it has.
    """
    raters, units = _shared_items(ratings, groups)
    if not len(units):
        return Estimate.undefined(NEEDS_TWO_RATERS)
    given = (raters >= 0).sum(axis=0)
    agreeing_pairs = np.zeros(len(units))
    for first, second in combinations(raters, 2):
        agreeing_pairs += (first == second) & (first >= 0)
    items = np.bincount(units)
    disagreement = np.bincount(units, 1 - agreeing_pairs / (given * (given - 1) / 2))
    votes = _votes_by_unit(raters, units, 1 / given)

    def evaluate(weights: Floats) -> Floats:
        totals = weights @ votes
        shares = ratio(totals, totals.sum(axis=1, keepdims=True))
        by_chance = (weights @ items) * (1 - (shares**2).sum(axis=1))
        return 1 - ratio(weights @ disagreement, by_chance)

    kappa = Statistic(evaluate, len(items), len(items), clustered=groups is not None, lowest=-1)
    return with_interval(kappa, draws, seed, "all ratings are of one category")


def consensus_share(
    ratings: ArrayLike, label: int, groups: Groups | None = None, draws: int = 1000, seed: int = 0
) -> Estimate:
    """Of the items that someone gave `label`, the share that all their raters did.

    An item with a single rating is ignored, as it could only agree with itself.
    """
    if label < 0:
        raise ValueError(f"label must be a class index, not {label}")
    raters, units = _shared_items(ratings, groups)
    if not len(units):
        return Estimate.undefined(NEEDS_TWO_RATERS)
    chose = raters == label
    by_any = np.bincount(units, chose.any(axis=0))
    by_all = np.bincount(units, (chose | (raters < 0)).all(axis=0))
    share = Statistic(
        lambda weights: ratio(weights @ by_all, weights @ by_any),
        units=len(by_any),
        support=int(np.count_nonzero(by_any)),
        clustered=groups is not None,
    )
    return with_interval(share, draws, seed, "no rater gave this label")


def _shared_items(ratings: ArrayLike, groups: Groups | None) -> tuple[Integers, Integers]:
    """Raters x items for the items rated twice or more, and each one's sampling unit from 0."""
    table = as_indices(ratings, "ratings", ndim=2)
    units = np.arange(len(table)) if groups is None else as_slide_numbers(groups, table)
    raters = np.ascontiguousarray(table.T)
    shared = (raters >= 0).sum(axis=0) >= 2
    return raters.compress(shared, axis=1), _without_gaps(units[shared])


def _votes_by_unit(raters: Integers, units: Integers, weight: Floats) -> Floats:
    """Units x categories: the summed `weight` of the items, once for each rating."""
    votes = np.zeros((units.max() + 1, int(raters.max()) + 1))
    for rater in raters:
        rated = rater >= 0
        slots = np.ravel_multi_index((units[rated], rater[rated]), votes.shape)
        votes += np.bincount(slots, weight[rated], votes.size).reshape(votes.shape)
    return votes


def _without_gaps(numbers: Integers) -> Integers:
    return np.cumsum(np.bincount(numbers) > 0)[numbers] - 1
