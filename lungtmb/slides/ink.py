"""Finds pen marks by their colour and their blur.

Ink lies on top of the coverslip, far out of focus. So a stroke is wide and smooth and has a
halo, while blood, carbon and lymphocytes, which can match its colour, are granular.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from lungtmb.slides.masks import Mask, pieces_holding, spread, widened, without_threads

STROKE_UM = 100  # narrower colour is pigment in the section, or dust
DOT_UM2 = 100_000  # the core of the smallest mark of a pen
HALO_UM = 60
FAINT_REACH_UM = 250  # how far a stroke's paler parts may lie from its core
GRAIN_WINDOW_UM = 56
SMOOTH_GRAIN = 1.5  # grey levels
VISIBLE, TINTED, DARK, OPAQUE = 0.04, 0.2, 1.2, 1.7  # absorbances


def ink_mask(absorbance: NDArray[np.float32], smooth: Mask, um_per_px: float) -> Mask:
    """`absorbance` has the channels first, and `smooth` comes from `smooth_mask`."""
    red, green, blue = absorbance
    strongest, weakest = absorbance.max(axis=0), absorbance.min(axis=0)
    dark = strongest > DARK
    # Haematoxylin and eosin both absorb green most, and each lets red or blue through.
    foreign = (strongest > TINTED) & (np.maximum(red, blue) > 1.1 * green)
    navy = (red > DARK) & (blue < 0.4 * red)
    black = (weakest > OPAQUE) | ((strongest > DARK / 2) & (weakest > 0.75 * strongest))
    scarlet = (green > TINTED) & (blue - red > 0.6 * (green - red))
    certain = foreign | navy | black | (smooth & (scarlet | dark))
    # Tissue shows through thin ink, so these count only beside a stroke.
    likely = certain | (dark & (scarlet | (weakest > 0.55 * strongest)))

    # In a small field only part of a stroke can show.
    cores = without_threads(certain, min(STROKE_UM / um_per_px, max(certain.shape) / 3))
    dot_px = min(DOT_UM2 / um_per_px**2, cores.size / 20)
    cores &= pieces_holding(likely, cores, dot_px)
    if not cores.any():
        return cores
    faint = smooth & (strongest > VISIBLE)
    strokes = spread(cores, likely | faint, FAINT_REACH_UM / um_per_px)
    return widened(strokes, HALO_UM / um_per_px)


def smooth_mask(grey: NDArray[np.uint8], um_per_px: float) -> Mask:
    """Grain is measured from the local median, which unlike a mean follows slopes and edges."""
    detail = cv2.absdiff(grey, cv2.medianBlur(grey, 3))
    side = max(3, 2 * int(GRAIN_WINDOW_UM / um_per_px / 2) + 1)
    return np.asarray(cv2.boxFilter(detail, cv2.CV_32F, (side, side)) < SMOOTH_GRAIN)
