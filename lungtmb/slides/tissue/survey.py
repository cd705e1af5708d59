"""A first look at a slide: where its tissue is, and whether its light and stain can be scored."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungtmb.errors import InputError
from lungtmb.slides.reading.reader import MAX_MISSING_SHARE, Slide
from lungtmb.slides.settings import PATCH_PX, WIDEST_CONTEXT_PX
from lungtmb.slides.tissue.detection import USUAL_GLASS, absorbance_against, tissue_and_ink
from lungtmb.slides.tissue.glass import color_fault, is_dark_field
from lungtmb.slides.tissue.masks import Mask

# These reach Git, so they are fixed words that name no slide.
NO_TISSUE = "no H&E tissue found"
DARK_FIELD = "not a bright-field H&E slide"
BROWN = "not H&E: its stain is brown, as in immunohistochemistry"
NOT_PINK = "not H&E: most of its stain is neither pink nor purple"

FIELDS, FIELD_PX = 64, 96
STAINED, COLORED = 0.15, 0.08  # absorbances: the largest channel, and the range of the three
MAX_BROWN_SHARE = 0.1  # haemosiderin and smokers' macrophages are brown too
MIN_PINK_SHARE = 0.5
CLEAREST_SHARE = 0.02  # of the pixels, which show the colour of the mountant
DARKEST_MOUNTANT = 150  # grey levels; what is darker is stain

Pixels = NDArray[np.uint8]  # fields x pixels x RGB


@dataclass(frozen=True)
class Survey:
    """A slide's overview, tissue and ink, with one value a patch, and why it is unusable, if so."""

    overview: NDArray[np.uint8]
    tissue: Mask
    ink: Mask
    unusable: str | None


def survey(slide: Slide) -> Survey:
    """Finds a slide's tissue, and judges whether it is bright-field H&E.

    Raises `InputError` if the file's colours are wrong, as no mask could then be right.
    """
    overview = slide.overview()
    if is_dark_field(overview):
        nothing = np.zeros(slide.patch_shape, bool)
        return Survey(overview, nothing, nothing, DARK_FIELD)
    if fault := color_fault(overview):
        raise InputError(f"{slide.path.name}: {fault}")
    tissue, ink = tissue_and_ink(overview, PATCH_PX)
    tissue = without_damage(tissue, slide)
    unusable = why_not_h_and_e(slide, tissue) if tissue.any() else NO_TISSUE
    return Survey(overview, tissue, ink, unusable)


def without_damage(tissue: Mask, slide: Slide) -> Mask:
    """The tissue, less the patches that are damaged in the file.

    Raises `InputError` if what is missing could have been a large share of the tissue.
    """
    if not slide.missing.any():
        return tissue
    share = slide.missing.sum() / max((tissue | slide.missing).sum(), 1)
    if share > MAX_MISSING_SHARE:
        raise slide.damaged(
            f"up to {share:.0%} of the tissue cannot be read; the limit is {MAX_MISSING_SHARE:.0%}"
        )
    return tissue & ~slide.missing


def in_sight_of(tissue: Mask) -> Mask:
    """The patches that a network can see from some patch of tissue."""
    span = 2 * math.ceil(WIDEST_CONTEXT_PX / 2 / PATCH_PX) + 1
    return np.asarray(cv2.dilate(tissue.view(np.uint8), np.ones((span, span), np.uint8))).view(bool)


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
    patches = np.flatnonzero(tissue)
    fields = min(FIELDS, 1 + len(patches) // (FIELD_PX // PATCH_PX) ** 2)
    chosen = np.random.default_rng(0).choice(patches, fields, replace=False)
    corners = np.column_stack(np.unravel_index(chosen, tissue.shape)) * PATCH_PX - FIELD_PX // 2
    read = [slide.read(x, y, FIELD_PX, FIELD_PX, skip_damage=True) for y, x in corners.tolist()]
    return np.array([field[::2, ::2] for field in read]).reshape(fields, -1, 3)


def _clearest_color(pixels: Pixels) -> NDArray[np.float64]:
    # Both dyes absorb green most. Pure white was never scanned.
    green = pixels[..., 1] * (pixels.min(axis=-1) < 255)
    clearest = pixels[green >= np.quantile(green, 1 - CLEAREST_SHARE)]
    return np.asarray(np.median(clearest, axis=0))


def _fault(pixels: Pixels, white: ArrayLike) -> str | None:
    red, green, blue = absorbance = absorbance_against(white, pixels)
    stained = (absorbance.max(axis=0) > STAINED) & (np.ptp(absorbance, axis=0) > COLORED)
    # Blood can be orange, but it lets nearly all red through, which DAB does not.
    brown = stained & (blue > green) & (green > red) & (red > blue / 4)
    pink = stained & (green > red) & (green > blue)
    if brown.sum() > MAX_BROWN_SHARE * stained.sum():
        return BROWN
    return None if pink.sum() > MIN_PINK_SHARE * stained.sum() else NOT_PINK
