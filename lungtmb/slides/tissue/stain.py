"""Tells H&E from the stains that the tissue mask lets through, above all brown DAB."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungtmb.slides.reading.reader import Slide
from lungtmb.slides.settings import CELL_PX
from lungtmb.slides.tissue.detection import USUAL_GLASS
from lungtmb.slides.tissue.masks import Mask

# These reach Git, so they are fixed words that name no slide.
BROWN = "not H&E: its stain is brown, as in immunohistochemistry"
NOT_PINK = "not H&E: most of its stain is neither pink nor purple"

FIELDS, FIELD_PX = 64, 96
STAINED, COLORED = 0.15, 0.08  # absorbances: the largest channel, and the range of the three
MAX_BROWN_SHARE = 0.1  # haemosiderin and smokers' macrophages are brown too
MIN_PINK_SHARE = 0.5
CLEAREST_SHARE = 0.02  # of the pixels, which show the colour of the mountant
DARKEST_MOUNTANT = 150  # grey levels; what is darker is stain

Pixels = NDArray[np.uint8]  # rows of red, green and blue


def why_not_h_and_e(slide: Slide, tissue: Mask) -> str | None:
    """What is wrong with the stain of a slide that has tissue, if anything.

    Old mountant yellows, which turns pale pink brown. So a stain that fails against white is
    judged again, against the clearest pixels among the tissue.
    """
    pixels = _sampled_pixels(slide, tissue)
    if (fault := _fault(pixels, USUAL_GLASS)) is None:
        return None
    clearest = _clearest_color(pixels)
    return _fault(pixels, clearest) if clearest.min() >= DARKEST_MOUNTANT else fault


def _sampled_pixels(slide: Slide, tissue: Mask) -> Pixels:
    """From fields spread over the tissue at 1 µm/px, as an overview blurs brown nuclei away."""
    cells = np.flatnonzero(tissue)
    fields = min(FIELDS, 1 + len(cells) // (FIELD_PX // CELL_PX) ** 2)
    chosen = np.random.default_rng(0).choice(cells, fields, replace=False)
    corners = np.column_stack(np.unravel_index(chosen, tissue.shape)) * CELL_PX - FIELD_PX // 2
    read = [slide.read(x, y, FIELD_PX, FIELD_PX, skip_damage=True) for y, x in corners.tolist()]
    return np.array(read)[:, ::2, ::2].reshape(-1, 3)


def _clearest_color(pixels: Pixels) -> NDArray[np.float64]:
    # Both dyes absorb green most. Pure white was never scanned.
    green = pixels[:, 1] * (pixels.min(axis=1) < 255)
    clearest = pixels[green >= np.quantile(green, 1 - CLEAREST_SHARE)]
    return np.asarray(np.median(clearest, axis=0))


def _fault(pixels: Pixels, white: ArrayLike) -> str | None:
    absorbance = np.log(np.add(white, 1.0) / (pixels + 1.0))
    stained = (absorbance.max(axis=1) > STAINED) & (np.ptp(absorbance, axis=1) > COLORED)
    red, green, blue = absorbance[stained].T
    # Blood can be orange, but it lets nearly all red through, which DAB does not.
    brown = (blue > green) & (green > red) & (red > blue / 4)
    pink = (green > red) & (green > blue)
    if brown.sum() > MAX_BROWN_SHARE * len(red):
        return BROWN
    return None if pink.sum() > MIN_PINK_SHARE * len(red) else NOT_PINK
