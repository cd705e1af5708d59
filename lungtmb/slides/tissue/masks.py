"""Operations on Boolean images. Sizes are in pixels and need not be whole."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

BAND_PX = 2**18  # in area


def by_bands(shape: tuple[int, ...], rule: Callable[[slice], Mask], reach_px: int = 0) -> Mask:
    """What `rule` gives for all rows, without ever holding its working arrays for all of them."""
    mask = np.empty(shape[:2], bool)
    for rows in _bands(shape, 16 * reach_px):
        top = max(rows.start - reach_px, 0)
        mask[rows] = rule(slice(top, rows.stop + reach_px))[rows.start - top : rows.stop - top]
    return mask


def widened(mask: Mask, by_px: float) -> Mask:
    """The mask, grown outwards by so many pixels."""
    return _morph(mask, cv2.MORPH_DILATE, 2 * by_px + 1)


def without_gaps(mask: Mask, narrower_than_px: float) -> Mask:
    """The mask, with its narrow gaps filled."""
    # Without a margin, the glass between tissue and the picture's edge would count as a gap.
    margin = int(narrower_than_px) + 1

    def closed(rows: slice) -> Mask:
        padded = np.pad(mask[rows], margin, mode="edge")
        return _morph(padded, cv2.MORPH_CLOSE, narrower_than_px)[margin:-margin, margin:-margin]

    return by_bands(mask.shape, closed, margin)


def without_threads(mask: Mask, narrower_than_px: float) -> Mask:
    """The mask, less its narrow parts."""
    return _morph(mask, cv2.MORPH_OPEN, narrower_than_px)


def pieces_holding(mask: Mask, marks: Mask, at_least_px: float) -> Mask:
    """The connected pieces of `mask` in which at least so many pixels are marked."""
    # Pieces are numbered a band at a time, and those that meet across bands are then joined.
    bands, firsts, marked, meeting = _bands(mask.shape), [0], [], [np.empty((2, 0), np.int32)]
    above = None
    for rows in bands:
        count, pieces = _numbered(mask[rows])
        marked.append(np.bincount(pieces[mask[rows] & marks[rows]], minlength=count))
        top, bottom = np.where(pieces[[0, -1]], pieces[[0, -1]] + firsts[-1], 0)
        if above is not None:
            for shift in range(3):
                pairs = np.stack([top, np.pad(above, 1)[shift : shift + len(top)]])
                meeting.append(pairs[:, pairs.all(axis=0) & np.diff(pairs, prepend=0).any(axis=0)])
        above = bottom
        firsts.append(firsts[-1] + count)
    whole = _joined(firsts[-1], np.hstack(meeting))
    kept = (np.bincount(whole, np.concatenate(marked)) >= max(at_least_px, 1))[whole]
    holding = np.empty(mask.shape, bool)
    for rows, first in zip(bands, firsts, strict=False):
        holding[rows] = kept[first:].take(_numbered(mask[rows])[1])
    return holding


def spread(mask: Mask, through: Mask, by_px: float) -> Mask:
    """`mask` with the parts of `through` that are near it and joined to it."""
    return pieces_holding(mask | (through & widened(mask, by_px)), mask, 1)


def _bands(shape: tuple[int, ...], fewest_rows: int = 1) -> list[slice]:
    rows = max(BAND_PX // shape[1], fewest_rows, 1)
    return [slice(top, top + rows) for top in range(0, shape[0], rows)]


def _numbered(mask: Mask) -> tuple[int, NDArray[np.int32]]:
    count, pieces = cv2.connectedComponents(mask.view(np.uint8))
    return count, np.asarray(pieces, np.int32)


def _joined(count: int, pairs: NDArray[np.int32]) -> NDArray[np.intp]:
    """For each of so many pieces, the lowest number among those that `pairs` link it to.

    SciPy's graphs would take longer to import than a slide's tissue takes to find.
    """
    lowest = np.arange(count)
    while (lowest[pairs[0]] != lowest[pairs[1]]).any():
        low, high = np.sort(lowest[pairs], axis=0)
        np.minimum.at(lowest, high, low)
        while (lowest[lowest] != lowest).any():
            lowest = lowest[lowest]
    return lowest


def _morph(mask: Mask, operation: int, diameter_px: float) -> Mask:
    side = 2 * int(diameter_px / 2) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), operation, disc)).view(bool)
