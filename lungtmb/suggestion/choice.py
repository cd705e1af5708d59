"""Chooses the squares whose labels would help most.

A labelled square stands in for the squares that look like it. Each pick is the square that newly
stands in for the most need, where a square's need grows with the model's doubt and with the
rarity of its classes. So picks differ from each other and from what is labelled, and an odd fold
or smear, which stands for nothing else, is seldom taken.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lungtmb.suggestion.squares import Numbers, Square

LIKENESS_WIDTH = 0.5  # of the median squared distance between two squares' looks
OTHER_SLIDE = 0.4  # how well a square stands in for its twin on another slide
LEAST_DOUBT = 0.001
LEAST_HEAD_START = 4  # squares
DOUBTFUL_QUANTILE, NOTABLE_SHARE = 0.75, 0.1  # for giving reasons


class Labelled(NamedTuple):
    """What is labelled or suggested already."""

    squares: Sequence[Square]  # a sample
    class_patches: Mapping[str, int]  # for every class, in the order of a square's shares
    site_patches: Mapping[str, int]


class Pick(NamedTuple):
    """A chosen square, and why it was chosen."""

    square: Square
    reasons: list[str]


def choose(free: Sequence[Square], labelled: Labelled, count: int) -> list[Pick]:
    """Up to `count` of the `free` squares, the most useful first."""
    if not free:
        return []
    likeness, covered = _likeness(free, labelled.squares)
    area = free[0].side ** 2
    by_class = np.array([*labelled.class_patches.values()]) / area  # in squares, as is `by_site`
    # No class starts over half a round ahead, or a rare one would take every square.
    by_class *= min(1, max(count / 2, LEAST_HEAD_START) / max(by_class.max(), 1))
    sites, site_of = np.unique([square.site for square in free], return_inverse=True)
    by_site = np.array([labelled.site_patches.get(site, 0) for site in sites]) / area
    doubt = np.array([square.doubt for square in free]) + LEAST_DOUBT
    # Without a model, every square is taken to hold the same.
    shares = np.array([np.ones_like(by_class) if s.shares is None else s.shares for s in free])

    chosen: list[int] = []
    uncovered = np.maximum(likeness - covered, 0)
    for _ in range(min(count, len(free))):
        need = doubt * (shares @ (1 / (1 + by_class)))
        newly_covered = uncovered @ need.astype(np.float32)
        worth = need * newly_covered / np.sqrt(1 + by_site[site_of])
        worth[chosen] = -1
        chosen.append(best := int(worth.argmax()))
        better = np.flatnonzero(uncovered[best])  # now covered by this square, and they are few
        uncovered[:, better] = np.maximum(likeness[:, better] - likeness[best, better], 0)
        by_class += shares[best]
        by_site[site_of[best]] += 1
    doubtful = float(np.quantile(doubt - LEAST_DOUBT, DOUBTFUL_QUANTILE))
    return [Pick(free[at], [*_reasons(free[at], labelled, doubtful)]) for at in chosen]


def _likeness(free: Sequence[Square], taken: Sequence[Square]) -> tuple[Numbers, Numbers]:
    """How well each free square stands in for each other, and how well any taken one does."""
    squares = [*free, *taken]
    looks = np.array([square.look for square in squares])
    looks = ((looks - looks.mean(axis=0)) / (looks.std(axis=0) + 1e-6)).astype(np.float32)
    likeness = np.array([np.square(looks - look).sum(axis=1) for look in looks[: len(free)]])
    likeness /= -LIKENESS_WIDTH * np.median(likeness) - 1e-6
    np.exp(likeness, out=likeness)
    slide = np.unique([square.slide_id for square in squares], return_inverse=True)[1]
    np.multiply(likeness, OTHER_SLIDE, out=likeness, where=slide[: len(free), None] != slide)
    return likeness[:, : len(free)], likeness[:, len(free) :].max(axis=1, initial=0)


def _reasons(square: Square, labelled: Labelled, doubtful: float) -> Iterator[str]:
    if square.shares is not None:
        if square.doubt > doubtful:
            yield "the model is unsure here"
        patches = labelled.class_patches
        rare = [
            name
            for name, share in zip(patches, square.shares, strict=True)
            if share >= NOTABLE_SHARE and patches[name] < np.mean([*patches.values()]) / 2
        ]
        if rare:
            yield f"it may hold {' and '.join(rare)}, of which little is labelled"
    if square.site and not labelled.site_patches.get(square.site):
        yield "its site has no labels yet"
    yield "it stands for tissue that the labels and the other squares cover least"
