"""Draws a number for each embedded tile where the tile lies, with no need of the slide."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import KDTree

from lungtmb.slides.embeddings.store import Embeddings

TILE_PX, LONGEST_PX = 8, 2000
CLAM_DEFAULT_SIDE_PX = 256


def tile_side(slide: Embeddings) -> float:
    """As stated, or else the usual distance between neighbours, since CLAM states none."""
    if slide.side:
        return slide.side
    corners = np.unique(slide.corners(), axis=0)
    if len(corners) < 2:
        return CLAM_DEFAULT_SIDE_PX
    return float(np.median(KDTree(corners).query(corners, [2], p=np.inf)[0]))


def write_attention_map(path: Path, slide: Embeddings, values: NDArray[np.floating]) -> None:
    """A PNG from the slide's top left, in viridis from 0 to 1. Unplaced tiles give no file."""
    corners, side = slide.corners().clip(0), tile_side(slide)
    if not len(corners):
        return
    scale = min(TILE_PX / side, LONGEST_PX / (corners.max() + side))
    starts = np.rint(corners * scale).astype(int)
    ends = np.maximum(np.rint((corners + side) * scale).astype(int), starts + 1)
    pixels = np.zeros((*ends.max(axis=0)[::-1], 4), np.uint8)
    colors = colormaps["viridis"](values, bytes=True)
    for tile in np.argsort(values):  # where tiles overlap, the highest shows
        (left, top), (right, bottom) = starts[tile], ends[tile]
        pixels[top:bottom, left:right] = colors[tile]
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)
