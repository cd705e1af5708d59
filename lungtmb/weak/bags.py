"""A case's tiles of tissue, pooled over its slides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lungtmb.slides.settings import CELL_PX
from lungtmb.slides.tiles import TiledSlide
from lungtmb.weak.settings import WeakNetwork


@dataclass(frozen=True)
class LabelledCase:
    slides: Sequence[TiledSlide]
    label: bool
    fold: int


def tile_corners(slide: TiledSlide, settings: WeakNetwork) -> NDArray[np.int32]:
    """The y and x of each whole tile on a regular grid that holds enough tissue."""
    tissue, cells = slide.tissue(), settings.tile_px // CELL_PX
    rows, columns = (side // cells for side in tissue.shape)
    by_tile = tissue[: rows * cells, : columns * cells].reshape(rows, cells, columns, cells)
    enough = by_tile.mean(axis=(1, 3)) >= settings.min_tissue_share
    return np.argwhere(enough).astype(np.int32) * settings.tile_px


def tile_places(
    cases: Sequence[LabelledCase], settings: WeakNetwork
) -> tuple[list[TiledSlide], list[NDArray[np.int32]]]:
    """All the slides, and for each case its tiles as rows of slide number, y and x."""
    slides: list[TiledSlide] = []
    places = []
    for case in cases:
        numbered = enumerate(case.slides, start=len(slides))
        rows = [np.insert(tile_corners(slide, settings), 0, i, axis=1) for i, slide in numbered]
        places.append(np.concatenate(rows))
        slides += case.slides
    return slides, places
