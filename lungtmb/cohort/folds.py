"""Deals cases into folds for cross-validation, with each site whole where that is possible."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Folds = NDArray[np.int64]
Labels = NDArray[np.bool_]

MIN_CASES_PER_CLASS = 3  # to train a network on, as early stopping holds some back
MOST_EVEN_SHARES = 1.5  # in one fold; the other folds would be too few to stand for all


def units(sites: pd.Series) -> NDArray[np.intp]:
    """Each case's site as a number from 0. A case without a site is a site of its own."""
    numbers: NDArray[np.intp] = pd.factorize(sites)[0]
    alone = numbers < 0
    numbers[alone] = numbers.max(initial=-1) + 1 + np.arange(alone.sum())
    return numbers


def site_folds(
    sites: pd.Series, count: int, rng: np.random.Generator, largest_first: bool = False
) -> Folds:
    """Each case's fold, when each site in turn joins the smallest fold.

    A random order makes repeats differ, which those of scikit-learn's StratifiedGroupKFold
    hardly do. Taking the largest sites first makes the folds as even as they can be.
    """
    numbers = units(sites)
    sizes, filled = np.bincount(numbers), np.zeros(count, int)
    order, fold_of = rng.permutation(len(sizes)), np.empty(len(sizes), np.int64)
    for site in sorted(order, key=lambda site: -sizes[site]) if largest_first else order:
        fold_of[site] = filled.argmin()
        filled[fold_of[site]] += sizes[site]
    return fold_of[numbers]


def case_folds(labels: Labels, count: int, rng: np.random.Generator) -> Folds:
    """Each case's fold, when the shuffled cases of one class are dealt out, then the other's."""
    order = np.lexsort((rng.random(len(labels)), labels))
    return np.argsort(order) % count


def network_folds(sites: pd.Series, labels: Labels, count: int, seed: int) -> Folds:
    """Each case's fold for the out-of-fold scores of a network.

    A network can recognise a laboratory, so sites stay whole. Folds are by case only if the
    sites are too few or too uneven for every fold's network to be like one trained on all cases.
    """
    rng = np.random.default_rng(seed)
    folds = site_folds(sites, count, rng, largest_first=True)
    sizes = np.bincount(folds, minlength=count)
    is_even = sizes.min() > 0 and sizes.max() <= MOST_EVEN_SHARES * len(folds) / count
    if sites.notna().any() and is_even:
        fewest = min(smaller_class(labels[folds != fold]) for fold in range(count))
        if fewest >= max(MIN_CASES_PER_CLASS, smaller_class(labels) / 4):
            return folds
    return case_folds(labels, count, rng)


def smaller_class(labels: ArrayLike) -> int:
    """How many cases the rarer class has."""
    count = int(np.count_nonzero(labels))
    return min(count, np.size(labels) - count)
