"""Turns callers' input into checked arrays. Malformed input raises ValueError."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Numbers = NDArray[Any]
Groups = Iterable[Hashable]


def as_numbers(values: ArrayLike, name: str, ndim: int = 1) -> Numbers:
    """`values` as an array of numbers without NaN. `name` is for the error's message.

    A numeric dtype stays as it is, because millions of patches are too many to copy.
    """
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        try:
            array = array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be numbers ({error})") from error
    if array.shape == (0,):
        array = array.reshape((0,) * ndim)
    if array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-dimensional, not of shape {array.shape}")
    if np.isnan(array).any():
        raise ValueError(f"{name} must not contain NaN")
    return array


def as_indices(values: ArrayLike, name: str, ndim: int = 1) -> Integers:
    """`values` as an array of whole numbers."""
    array = as_numbers(values, name, ndim)
    if array.dtype.kind != "f":
        return array
    if np.isinf(array).any() or (array != array.round()).any():
        raise ValueError(f"{name} must be whole numbers")
    return array.astype(np.intp)


def as_binary(values: ArrayLike, name: str) -> Bools:
    """`values`, which must be 0 or 1, as a Boolean array."""
    array = as_numbers(values, name)
    if ((array != 0) & (array != 1)).any():
        raise ValueError(f"{name} must be 0 or 1")
    return array.astype(bool)


def as_labelled_scores(labels: ArrayLike, scores: ArrayLike) -> tuple[Bools, Numbers]:
    """Boolean labels and numeric scores, of the same length."""
    positive, scores = as_binary(labels, "labels"), as_numbers(scores, "scores")
    check_lengths(labels=positive, scores=scores)
    return positive, scores


def as_slide_numbers(groups: Groups, items: Numbers) -> Integers:
    """Each item's slide as a number from 0, in order of first appearance."""
    names = groups if isinstance(groups, np.ndarray) else np.fromiter(groups, object)
    if names.ndim != 1 or (names != names).any():
        raise ValueError("groups must hold one name for each item, and no NaN")
    check_lengths(items=items, groups=names)
    # A slide's patches usually come together, so look up one name a run.
    starts_run = np.ones(len(names), bool)
    starts_run[1:] = names[1:] != names[:-1]
    numbers: dict[Hashable, int] = {}
    runs = [numbers.setdefault(name, len(numbers)) for name in names[starts_run].tolist()]
    slides: Integers = np.array(runs, np.intp)[starts_run.cumsum() - 1]
    return slides


def check_lengths(**arrays: Numbers) -> None:
    """Raises ValueError unless all the arrays have the same length."""
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{len(array)} {name}" for name, array in arrays.items())
        raise ValueError(f"lengths differ: {lengths}")
