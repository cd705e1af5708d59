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
from lungtmb.slides.survey import survey, without_damage

# One byte a tile, row by row: 1 if `<its number>.jpg` exists, 0 for bare glass.
STORED_FILE = "stored.bin"
OVERVIEW_PX = 1536


@dataclass(frozen=True)
class TiledSlide:
    folder: Path
    width: int
    height: int
    tile_px: int
    tissue_cells: int
    missing_cells: int = 0  # damaged in the file, and so not tissue
    unusable: str | None = None  # why it has no tissue, in words that name no slide

    @property
    def key(self) -> str:
        """Stands for these exact pixels in the keys of later results."""
        return self.folder.name

    def tissue(self) -> NDArray[np.bool_]:
        """One value a cell."""
        return self._mask("tissue.png")

    def missing(self) -> NDArray[np.bool_]:
        """One value a cell."""
        return self._mask("missing.png")

    def overview(self) -> Image.Image:
        """The whole slide, small, for pictures."""
        with Image.open(self.folder / "overview.jpeg") as overview:
            return overview.copy()

    def _mask(self, name: str) -> NDArray[np.bool_]:
        with Image.open(self.folder / name) as mask:
            return np.asarray(mask)


def tile_slide(file: SlideFile, settings: TileSettings) -> TiledSlide:
    def write_tiles(folder: Path) -> None:
        slide, size = Slide(file.path, file.mpp), settings.size_px
        found = survey(slide)
        stored = _tiles_near(found.tissue, slide, size)
        for number in np.flatnonzero(stored):
            row, column = divmod(int(number), stored.shape[1])
            Image.fromarray(_read_tile(slide, column * size, row * size, size)).save(
                folder / f"{number}.jpg", quality=settings.jpeg_quality, subsampling="4:4:4"
            )
        (folder / STORED_FILE).write_bytes(stored.tobytes())
        # The finer level may have damage that the overview's level has not.
        tissue = without_damage(found.tissue, slide)
        Image.fromarray(tissue).save(folder / "tissue.png")
        Image.fromarray(slide.missing).save(folder / "missing.png")
        overview = Image.fromarray(found.overview)
        overview.thumbnail((OVERVIEW_PX, OVERVIEW_PX))
        overview.save(folder / "overview.jpeg", quality=90, subsampling="4:4:4")
        facts = {
            "width": slide.width,
            "height": slide.height,
            "tissue_cells": int(tissue.sum()),
            "missing_cells": int(slide.missing.sum()),
            "unusable": found.unusable,
        }
        write_json(folder / "slide.json", facts)

    folder = cached("tiles", (file.md5, file.mpp, settings), write_tiles)
    return TiledSlide(folder, tile_px=settings.size_px, **read_json(folder / "slide.json"))


def _read_tile(slide: Slide, x: int, y: int, size: int) -> NDArray[np.uint8]:
    # Repeating the last pixels keeps a JPEG edge artefact out of the slide.
    width, height = min(size, slide.width - x), min(size, slide.height - y)
    overhang = ((0, size - height), (0, size - width), (0, 0))
    return np.pad(slide.read(x, y, width, height, skip_damage=True), overhang, mode="edge")


def _tiles_near(tissue: NDArray[np.bool_], slide: Slide, size: int) -> NDArray[np.bool_]:
    """The tiles that a network can see from some cell of tissue."""
    span = 2 * math.ceil(WIDEST_CONTEXT_PX / 2 / CELL_PX) + 1
    seen = cv2.dilate(tissue.astype(np.uint8), np.ones((span, span), np.uint8))
    cells = size // CELL_PX
    rows, columns = math.ceil(slide.height / size), math.ceil(slide.width / size)
    overhang = ((0, rows * cells - seen.shape[0]), (0, columns * cells - seen.shape[1]))
    by_tile = np.pad(seen, overhang, mode="edge").reshape(rows, cells, columns, cells)
    return np.asarray(by_tile.any(axis=(1, 3)))
