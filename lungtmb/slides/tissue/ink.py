"""Finds pen marks by their colour and their blur.

Ink lies on top of the coverslip, far out of focus. So a stroke is wide and smooth and has a
halo, while blood, carbon and lymphocytes, which can match its colour, are granular.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from lungtmb.slides.tissue.masks import (
    Mask,
    by_bands,
    pieces_holding,
    spread,
    widened,
    without_threads,
)

STROKE_UM = 100  # narrower colour is pigment in the section, or dust
DOT_UM2 = 100_000  # the core of the smallest mark of a pen
HALO_UM = 60
FAINT_REACH_UM = 250  # how far a stroke's paler parts may lie from its core
GRAIN_WINDOW_UM = 56
SMOOTH_GRAIN = 1.5  # grey levels
VISIBLE, TINTED, DARK, OPAQUE = 0.04, 0.2, 1.2, 1.7  # absorbances

Absorbance = Callable[[slice], NDArray[np.float32]]  # of some rows, with the channels first


def ink_mask(absorbance: Absorbance, smooth: Mask, um_per_px: float) -> Mask:
    """True where a pen has marked the slide. `smooth` comes from `smooth_mask`."""

    def where(rule: Callable[[NDArray[np.float32], Mask], Mask]) -> Mask:
        return by_bands(smooth.shape, lambda rows: rule(absorbance(rows), smooth[rows]))

    # In a small field only part of a stroke can show.
    cores = without_threads(where(_certain), min(STROKE_UM / um_per_px, max(smooth.shape) / 3))
    if cores.any():
        cores &= pieces_holding(where(_likely), cores, min(DOT_UM2 / um_per_px**2, cores.size / 20))
    if not cores.any():
        return cores
    strokes = spread(cores, where(_possible), FAINT_REACH_UM / um_per_px)
    return widened(strokes, HALO_UM / um_per_px)


def smooth_mask(grey: NDArray[np.uint8], um_per_px: float) -> Mask:
    """True where the picture has no grain.

    Grain is measured from the local median, which unlike a mean follows slopes and edges.
    """
    side = max(3, 2 * int(GRAIN_WINDOW_UM / um_per_px / 2) + 1)

    def smooth(rows: slice) -> Mask:
        band = np.ascontiguousarray(grey[rows])
        detail = cv2.absdiff(band, cv2.medianBlur(band, 3))
        return np.asarray(cv2.boxFilter(detail, cv2.CV_32F, (side, side)) < SMOOTH_GRAIN)

    return by_bands(grey.shape, smooth, side)


def _certain(absorbance: NDArray[np.float32], smooth: Mask) -> Mask:
    red, green, blue = absorbance
    strongest, weakest = absorbance.max(axis=0), absorbance.min(axis=0)
    # Haematoxylin and eosin both absorb green most, and each lets red or blue through.
    foreign = (strongest > TINTED) & (np.maximum(red, blue) > 1.1 * green)
    navy = (red > DARK) & (blue < 0.4 * red)
    black = (weakest > OPAQUE) | ((strongest > DARK / 2) & (weakest > 0.75 * strongest))
    return np.asarray(
        foreign | navy | black | (smooth & (_scarlet(absorbance) | (strongest > DARK)))
    )


def _likely(absorbance: NDArray[np.float32], smooth: Mask) -> Mask:
    """Tissue shows through thin ink, so these count only beside a stroke."""
    strongest, weakest = absorbance.max(axis=0), absorbance.min(axis=0)
    thin = (strongest > DARK) & (_scarlet(absorbance) | (weakest > 0.55 * strongest))
    return np.asarray(_certain(absorbance, smooth) | thin)


def _possible(absorbance: NDArray[np.float32], smooth: Mask) -> Mask:
    return np.asarray(_likely(absorbance, smooth) | (smooth & (absorbance.max(axis=0) > VISIBLE)))


def _scarlet(absorbance: NDArray[np.float32]) -> Mask:
    red, green, blue = absorbance
    return np.asarray((green > TINTED) & (blue - red > 0.6 * (green - red)))
