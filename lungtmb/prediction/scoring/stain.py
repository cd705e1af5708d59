"""Tells H&E from the stains that the tissue mask lets through, above all brown DAB."""

import numpy as np
from numpy.typing import NDArray

from lungtmb.slides.reading.reader import Slide
from lungtmb.slides.settings import CELL_PX
from lungtmb.slides.tissue.detection import USUAL_GLASS
from lungtmb.slides.tissue.masks import Mask

FIELDS, FIELD_PX = 64, 96
STAINED, COLORED = 0.15, 0.08  # absorbances: the largest channel, and the range of the three
MAX_BROWN_SHARE = 0.1  # haemosiderin and smokers' macrophages are brown too
MIN_PINK_SHARE = 0.5


def why_not_h_and_e(slide: Slide, tissue: Mask) -> str | None:
    """Judges fields spread over the tissue at 1 µm/px, as an overview blurs brown nuclei away."""
    cells = np.flatnonzero(tissue)
    chosen = np.random.default_rng(0).choice(cells, min(FIELDS, len(cells)), replace=False)
    corners = np.column_stack(np.unravel_index(chosen, tissue.shape)) * CELL_PX - FIELD_PX // 2
    fields = [slide.read(x, y, FIELD_PX, FIELD_PX, skip_damage=True) for y, x in corners.tolist()]
    brown, pink = stain_shares(np.array(fields))
    if brown > MAX_BROWN_SHARE:
        return f"not H&E: {brown:.0%} of its stain is brown, as in immunohistochemistry"
    if pink < MIN_PINK_SHARE:
        return f"not H&E: only {pink:.0%} of its stain is pink or purple"
    return None


def stain_shares(rgb: NDArray[np.uint8]) -> tuple[float, float]:
    """Of the stained pixels, the share that is brown and the share that is pink or purple."""
    absorbance = np.log((USUAL_GLASS + 1) / (rgb.reshape(-1, 3) + 1.0))
    stained = (absorbance.max(axis=1) > STAINED) & (np.ptp(absorbance, axis=1) > COLORED)
    red, green, blue = absorbance[stained].T
    # Blood can be orange, but it lets nearly all red through, which DAB does not.
    brown = (blue > green) & (green > red) & (red > blue / 4)
    pink = (green > red) & (green > blue)
    return float(brown.sum() / max(len(red), 1)), float(pink.sum() / max(len(red), 1))
