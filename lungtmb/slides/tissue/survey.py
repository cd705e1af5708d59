"""A first look at a slide: where its tissue is, and why it cannot be scored, if so."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lungtmb.errors import InputError
from lungtmb.slides.reading.reader import MAX_MISSING_SHARE, Slide
from lungtmb.slides.settings import CELL_PX, WIDEST_CONTEXT_PX
from lungtmb.slides.tissue.detection import tissue_mask
from lungtmb.slides.tissue.glass import color_fault, is_dark_field
from lungtmb.slides.tissue.masks import Mask
from lungtmb.slides.tissue.stain import why_not_h_and_e

# These reach Git, so they are fixed words that name no slide.
NO_TISSUE = "no H&E tissue found"
DARK_FIELD = "not a bright-field H&E slide"


@dataclass(frozen=True)
class Survey:
    """The arrays have one value a cell."""

    overview: NDArray[np.uint8]
    tissue: Mask
    unusable: str | None


def survey(slide: Slide) -> Survey:
    """Raises `InputError` if the file's colours are wrong, as no mask could then be right."""
    overview = slide.overview()
    if is_dark_field(overview):
        return Survey(overview, np.zeros(slide.cell_shape, bool), DARK_FIELD)
    if fault := color_fault(overview):
        raise InputError(f"{slide.path.name}: {fault}")
    tissue = without_damage(tissue_mask(overview, CELL_PX), slide)
    return Survey(overview, tissue, why_not_h_and_e(slide, tissue) if tissue.any() else NO_TISSUE)


def without_damage(tissue: Mask, slide: Slide) -> Mask:
    """Raises `InputError` if what is missing could have been a large share of the tissue."""
    if not slide.missing.any():
        return tissue
    share = slide.missing.sum() / max((tissue | slide.missing).sum(), 1)
    if share > MAX_MISSING_SHARE:
        raise slide.damaged(
            f"up to {share:.0%} of the tissue cannot be read; the limit is {MAX_MISSING_SHARE:.0%}"
        )
    return tissue & ~slide.missing


def in_sight_of(tissue: Mask) -> Mask:
    """The cells that a network can see from some cell of tissue."""
    span = 2 * math.ceil(WIDEST_CONTEXT_PX / 2 / CELL_PX) + 1
    return np.asarray(cv2.dilate(tissue.view(np.uint8), np.ones((span, span), np.uint8))).view(bool)
