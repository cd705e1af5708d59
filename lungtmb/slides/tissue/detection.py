"""Tells H&E-stained tissue from glass, ink and coverslip edges."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungtmb.slides.tissue.glass import glass_color
from lungtmb.slides.tissue.ink import ink_mask, smooth_mask
from lungtmb.slides.tissue.masks import Mask, by_bands, pieces_holding, widened, without_gaps

FINEST_UM_PER_PX = 4  # finer pictures are averaged down, so that the grain is that of cells
# In absorbance, green's excess over the mean of red and blue.
FAINT_STAIN, CLEAR_STAIN = 0.018, 0.036
GREY_TINT = 0.08  # of its absorbance, the colour that a grey shadow may seem to have
AIR_SPACE_UM = 80  # narrower gaps, such as lumens, belong to the tissue
DEBRIS_UM2 = 5000
USUAL_GLASS = 245, 245, 245

Channel = NDArray[np.float32]


def tissue_mask(rgb: NDArray[np.uint8], um_per_px: float) -> Mask:
    """True where `rgb` shows tissue. Both dyes absorb green most; glass absorbs no colour."""
    rgb = np.asarray(rgb)
    if rgb.dtype != np.uint8 or rgb.shape[2:] not in {(3,), (4,)} or not rgb.size:
        raise ValueError(f"rgb must be uint8, rows x columns x 3, not {rgb.dtype} {rgb.shape}")
    if not 0 < um_per_px < np.inf:
        raise ValueError(f"um_per_px must be above 0, not {um_per_px}")
    height, width = rgb.shape[:2]
    rgb = np.ascontiguousarray(rgb[..., :3])
    if um_per_px >= FINEST_UM_PER_PX:
        return tissue_and_ink(rgb, um_per_px)[0]
    size = [max(1, round(side * um_per_px / FINEST_UM_PER_PX)) for side in (width, height)]
    coarse = np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), np.uint8)
    mask = tissue_and_ink(coarse, FINEST_UM_PER_PX)[0].view(np.uint8)
    return np.asarray(
        cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT), bool
    )


def tissue_and_ink(rgb: NDArray[np.uint8], um_per_px: float) -> tuple[Mask, Mask]:
    """Where a picture of 4 µm/px or coarser shows tissue, and where pen marks with their halo."""
    glass = glass_color(rgb) or USUAL_GLASS

    def absorbance(rows: slice) -> NDArray[np.float32]:
        return absorbance_against(glass, rgb[rows])

    smooth = smooth_mask(rgb[..., 1], um_per_px)
    ink = ink_mask(absorbance, smooth, um_per_px)
    tissue = by_bands(rgb.shape, lambda rows: _stained(*absorbance(rows)) & ~ink[rows])
    tissue = without_gaps(tissue, AIR_SPACE_UM / um_per_px)
    tissue[ink] = False

    # Each piece must prove itself. Dust and shed skin take no eosin, and ink's halo has no grain.
    halo = smooth
    halo &= pieces_holding(tissue, widened(ink, 1), 1) if ink.any() else False
    proof = by_bands(rgb.shape, lambda rows: _shows_eosin(*absorbance(rows)) & ~halo[rows])
    return pieces_holding(tissue, proof, min(DEBRIS_UM2 / um_per_px**2, tissue.size / 10)), ink


def absorbance_against(glass: ArrayLike, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Natural logarithms of the light through glass over that through each pixel, by channel."""
    tables = np.log((np.reshape(glass, (3, 1)) + 1) / np.arange(1, 257)).astype(np.float32)
    return np.stack([cv2.LUT(*pair) for pair in zip(cv2.split(rgb), tables, strict=True)])


def _stain(red: Channel, green: Channel, blue: Channel) -> Channel:
    return np.asarray(green - (red + blue) / 2 - GREY_TINT * np.maximum(green, 0))


def _stained(red: Channel, green: Channel, blue: Channel) -> Mask:
    # JPEG smears colour over the glass beside tissue, but without darkening it.
    return (_stain(red, green, blue) > FAINT_STAIN) & (green > CLEAR_STAIN)


def _shows_eosin(red: Channel, green: Channel, blue: Channel) -> Mask:
    return (_stain(red, green, blue) > CLEAR_STAIN) & (green > 1.15 * red + CLEAR_STAIN)
