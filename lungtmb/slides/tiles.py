"""Decodes a slide once, at 1 µm/px, into JPEG tiles in the work store."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.store import cached
from lungtmb.slides.reader import Slide, SlideFile
from lungtmb.slides.settings import CELL_PX, WIDEST_CONTEXT_PX, TileSettings
from lungtmb.slides.tissue import tissue_mask

# One byte a tile, row by row: 1 if `<its number>.jpg` exists, 0 for bare glass.
STORED_FILE = "stored.bin"


@dataclass(frozen=True)
class TiledSlide:
    folder: Path
    width: int
    height: int
    tile_px: int
    tissue_cells: int

    @property
    def key(self) -> str:
        """Stands for these exact pixels in the keys of later results."""
        return self.folder.name

    def tissue(self) -> NDArray[np.bool_]:
        """One value a cell."""
        with Image.open(self.folder / "tissue.png") as mask:
            return np.asarray(mask)


def tile_slide(file: SlideFile, settings: TileSettings) -> TiledSlide:
    def write_tiles(folder: Path) -> None:
        slide, size = Slide(file.path, file.mpp), settings.size_px
        tissue = tissue_mask(slide.overview(), CELL_PX)
        stored = _tiles_near(tissue, slide, size)
        for number in np.flatnonzero(stored):
            row, column = divmod(int(number), stored.shape[1])
            Image.fromarray(_read_tile(slide, column * size, row * size, size)).save(
                folder / f"{number}.jpg", quality=settings.jpeg_quality, subsampling="4:4:4"
            )
        (folder / STORED_FILE).write_bytes(stored.tobytes())
        Image.fromarray(tissue).save(folder / "tissue.png")
        facts = {"width": slide.width, "height": slide.height, "tissue_cells": int(tissue.sum())}
        write_json(folder / "slide.json", facts)

    folder = cached("tiles", (file.md5, file.mpp, settings), write_tiles)
    return TiledSlide(folder, tile_px=settings.size_px, **read_json(folder / "slide.json"))


def _read_tile(slide: Slide, x: int, y: int, size: int) -> NDArray[np.uint8]:
    # Repeating the last pixels keeps a JPEG edge artefact out of the slide.
    width, height = min(size, slide.width - x), min(size, slide.height - y)
    overhang = ((0, size - height), (0, size - width), (0, 0))
    return np.pad(slide.read(x, y, width, height), overhang, mode="edge")


def _tiles_near(tissue: NDArray[np.bool_], slide: Slide, size: int) -> NDArray[np.bool_]:
    """The tiles that a network can see from some cell of tissue."""
    span = 2 * math.ceil(WIDEST_CONTEXT_PX / 2 / CELL_PX) + 1
    seen = cv2.dilate(tissue.astype(np.uint8), np.ones((span, span), np.uint8))
    cells = size // CELL_PX
    rows, columns = math.ceil(slide.height / size), math.ceil(slide.width / size)
    overhang = ((0, rows * cells - seen.shape[0]), (0, columns * cells - seen.shape[1]))
    by_tile = np.pad(seen, overhang, mode="edge").reshape(rows, cells, columns, cells)
    return np.asarray(by_tile.any(axis=(1, 3)))
