"""Tells H&E-stained tissue from glass and ink."""

import cv2
import numpy as np
from numpy.typing import NDArray

MIN_STAIN = 5  # grey levels by which green falls short of the mean of red and blue
MAX_GLASS_TINT = 8
AIR_SPACE_UM = 60  # narrower gaps, such as lumens, belong to the tissue
SPECK_UM = 24
INK_FRINGE_UM = 25


def tissue_mask(rgb: NDArray[np.uint8], um_per_px: float) -> NDArray[np.bool_]:
    """True where `rgb` shows tissue. Both dyes absorb green most; glass absorbs no colour."""
    red, green, blue = np.moveaxis(rgb.astype(np.int16), -1, 0)
    stain = (red + blue) // 2 - green
    brightest = green >= np.percentile(green, 98)
    glass_tint = np.clip(np.median(stain[brightest]), 0, MAX_GLASS_TINT)

    ink = _morph(_ink_colored(red, green, blue), cv2.MORPH_OPEN, SPECK_UM / um_per_px)
    ink = _morph(ink, cv2.MORPH_DILATE, 2 * INK_FRINGE_UM / um_per_px)
    stained = (stain >= MIN_STAIN + glass_tint) & ~ink
    tissue = _morph(stained, cv2.MORPH_CLOSE, AIR_SPACE_UM / um_per_px) & ~ink
    return _morph(tissue, cv2.MORPH_OPEN, SPECK_UM / um_per_px)


def _ink_colored(
    red: NDArray[np.int16], green: NDArray[np.int16], blue: NDArray[np.int16]
) -> NDArray[np.bool_]:
    black = np.maximum(red, blue) < 70
    green_or_blue = (green > red + 8) | ((blue > red + 50) & (green > red - 8))
    pure_red = (red > 4 * green) & (red > 2 * blue)
    return black | green_or_blue | pure_red


def _morph(mask: NDArray[np.bool_], operation: int, diameter_px: float) -> NDArray[np.bool_]:
    side = 2 * int(diameter_px / 2) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    return np.asarray(cv2.morphologyEx(mask.astype(np.uint8), operation, disc), bool)
