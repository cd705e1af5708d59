"""The pictures of a slide that a page holds, each within its share of the page's size."""

import io
import math
from collections.abc import Callable, Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat

from lungtmb.models.interface import TileScores
from lungtmb.models.tile_layers import ScoreLayer
from lungtmb.report.quoting import data_url
from lungtmb.slides.settings import NOT_TISSUE, PATCH_PX, palette_bytes

# For all of a case's slides together. Base64 adds a third, which leaves a page under 15 MB.
GALLERY_BYTES, OVERVIEW_BYTES = 6_500_000, 1_500_000
PATTERN_BYTES, SCORE_BYTES = 1_800_000, 500_000
SCORE_STEPS = 100
# Viridis has neither pink nor white, so it stands out from H&E and from glass.
VIRIDIS = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], cv2.COLORMAP_VIRIDIS)[0, :, ::-1]
SCORE_COLORS = [
    "#" + bytes(VIRIDIS[min(256 * step // SCORE_STEPS, 255)]).hex()
    for step in range(SCORE_STEPS + 1)
]

Patches = NDArray[np.uint8]  # for each patch, an index into some colours, or NOT_TISSUE


def overview_url(overview: Image.Image, most_bytes: float) -> tuple[str, int]:
    """A slide's picture as a data URL without any metadata, and its width in pixels."""
    pixels = Image.fromarray(np.asarray(overview.convert("RGB")))
    url, step = _within(most_bytes, pixels.reduce, "jpeg", quality=90, subsampling="4:4:4")
    return url, math.ceil(pixels.width / step)


def map_url(patches: Patches, colors: Iterable[str], most_bytes: float) -> tuple[str, int]:
    """A map as a data URL, and the side of its pixels in µm: a patch's, if that fits."""
    image = Image.fromarray(patches)
    image.putpalette(palette_bytes(colors))

    def thinned(step: int) -> Image.Image:
        size = math.ceil(image.width / step), math.ceil(image.height / step)
        return image.resize(size, Image.Resampling.NEAREST)

    url, step = _within(most_bytes, thinned, "png", transparency=NOT_TISSUE)
    return url, step * PATCH_PX


def score_patches(scores: TileScores, shape: tuple[int, int]) -> Patches:
    """Each patch's score, as an index into `SCORE_COLORS`.

    Of overlapping tiles it is the highest, or for a `ScoreLayer` the one furthest from 0.5.
    """
    neutral = 0.5 if isinstance(scores, ScoreLayer) else 0
    patches = np.full(shape, NOT_TISSUE, np.uint8)
    corners, order = scores.corners_um, np.argsort(np.abs(scores.probabilities - neutral))
    edges = np.rint(np.hstack([corners, corners + scores.side_um]) / PATCH_PX).astype(int).clip(0)
    steps = np.rint(scores.probabilities * SCORE_STEPS)
    for (top, left, bottom, right), step in zip(edges[order].tolist(), steps[order], strict=True):
        patches[top:bottom, left:right] = step
    return patches


def color_under(patches: Patches, overview: Image.Image) -> str:
    """The mean colour of the tissue that a map covers, as "#rrggbb"."""
    covered = Image.fromarray(patches != NOT_TISSUE).resize(overview.size)
    means = ImageStat.Stat(overview.convert("RGB"), covered if covered.getbbox() else None).mean
    return "#" + bytes(map(round, means)).hex()


def _within(
    most_bytes: float, reduced: Callable[[int], Image.Image], kind: str, **options: Any
) -> tuple[str, int]:
    """The URL of a picture that is reduced until it fits, and by how much that was."""
    step = 1
    while True:
        (image := reduced(step)).save(buffer := io.BytesIO(), kind, **options)
        if buffer.tell() <= most_bytes or image.size == (1, 1):
            return data_url(buffer.getvalue(), f"image/{kind}"), step
        step = math.ceil(step * math.sqrt(buffer.tell() / most_bytes))
