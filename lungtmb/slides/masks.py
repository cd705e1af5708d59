"""Operations on Boolean images. Sizes are in pixels and need not be whole."""

import cv2
import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def widened(mask: Mask, by_px: float) -> Mask:
    return _morph(mask, cv2.MORPH_DILATE, 2 * by_px + 1)


def without_gaps(mask: Mask, narrower_than_px: float) -> Mask:
    # Without a margin, the glass between tissue and the picture's edge would count as a gap.
    margin = int(narrower_than_px) + 1
    closed = _morph(np.pad(mask, margin, mode="edge"), cv2.MORPH_CLOSE, narrower_than_px)
    return closed[margin:-margin, margin:-margin]


def without_threads(mask: Mask, narrower_than_px: float) -> Mask:
    return _morph(mask, cv2.MORPH_OPEN, narrower_than_px)


def pieces_holding(mask: Mask, marks: Mask, at_least_px: float) -> Mask:
    """The connected pieces of `mask` in which at least so many pixels are marked."""
    count, numbered = cv2.connectedComponents(mask.view(np.uint8))
    pieces = np.asarray(numbered, np.int32)
    marked = np.bincount(pieces[mask & marks], minlength=count)
    return np.asarray((marked >= max(at_least_px, 1))[pieces])


def spread(mask: Mask, through: Mask, by_px: float) -> Mask:
    """`mask` with the parts of `through` that are near it and joined to it."""
    return pieces_holding(mask | (through & widened(mask, by_px)), mask, 1)


def _morph(mask: Mask, operation: int, diameter_px: float) -> Mask:
    side = 2 * int(diameter_px / 2) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), operation, disc), bool)
