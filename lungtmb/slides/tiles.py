"""Puts a slide into the work store: its tissue and overview, then JPEG tiles at 1 µm/px."""

import hashlib
import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lungtmb.pipeline.checksums import confirm_unchanged
from lungtmb.pipeline.files import array_digest, read_json, write_json
from lungtmb.pipeline.parallel import on_all_cores
from lungtmb.pipeline.store import cached
from lungtmb.slides.formats import companion_files
from lungtmb.slides.reading.reader import Slide, SlideFile, slide_file
from lungtmb.slides.settings import PATCH_PX, TileSettings
from lungtmb.slides.tissue.masks import Mask
from lungtmb.slides.tissue.survey import in_sight_of, survey, without_damage

if TYPE_CHECKING:
    import pandas as pd

# One byte a tile, row by row: 1 if `<its number>.jpg` exists, 0 for bare glass.
STORED_FILE = "stored.bin"
OVERVIEW_FILE, OVERVIEW_PX = "overview.jpeg", 1536
BLOCK_PX, BAND_PX = 4096, 512  # a thread takes a square block, and reads it a band at a time


@dataclass(frozen=True)
class SurveyedSlide:
    """A slide's tissue and overview in the work store. Its width and height are in microns."""

    folder: Path
    survey_folder: Path  # which a tiled slide shares, for the overview and the ink
    key: str  # a digest of what was found, whichever code found it
    width: int
    height: int
    tissue_patches: int
    missing_patches: int  # damaged in the file, and so not tissue
    unusable: str | None  # why it cannot be scored, in words that name no slide

    @property
    def store(self) -> Path:
        """The work store that holds the slide, and so takes the results that come from it."""
        return self.folder.parents[1]

    def tissue(self) -> Mask:
        """Whether each patch is tissue, as rows x columns."""
        return _read_mask(self.folder / "tissue.png")

    def ink(self) -> Mask:
        """Whether each patch lies under a pen mark or its halo, as rows x columns."""
        return _read_mask(self.survey_folder / "ink.png")

    def missing(self) -> Mask:
        """Whether each patch is damaged in the file, as rows x columns."""
        return _read_mask(self.folder / "missing.png")

    def overview(self) -> Image.Image:
        """The whole slide, small, for pictures."""
        with Image.open(self.survey_folder / OVERVIEW_FILE) as overview:
            return overview.copy()


@dataclass(frozen=True)
class TiledSlide(SurveyedSlide):
    """A surveyed slide with its tiles at 1 µm/px, which its `key` covers too."""

    tile_px: int


def survey_slide(file: SlideFile, store: Path | None = None) -> SurveyedSlide:
    """The slide's tissue, found from its overview if the work store lacks it."""

    def write_survey(folder: Path) -> None:
        slide = Slide(file.path, file.mpp)
        found = survey(slide)
        _thumbnail(found.overview).save(folder / OVERVIEW_FILE, quality=90, subsampling="4:4:4")
        Image.fromarray(found.ink).save(folder / "ink.png")
        size = {"width": slide.width, "height": slide.height}
        key = array_digest([np.array([*size.values()]), found.tissue, found.ink, slide.missing])
        facts = {"key": key, "unusable": found.unusable, **size}
        write_json(folder / "survey.json", facts | _save_masks(folder, found.tissue, slide.missing))
        confirm_unchanged(file.path, file.md5, companion_files(file.path), store)

    folder = cached("tiles", (file.md5, file.mpp), write_survey, store)
    return SurveyedSlide(folder, folder, **read_json(folder / "survey.json"))


def tile_slide(file: SlideFile, settings: TileSettings, store: Path | None = None) -> TiledSlide:
    """The slide's survey and its tiles, decoded if the work store lacks them."""
    surveyed = survey_slide(file, store)

    def write_tiles(folder: Path) -> None:
        slide = Slide(file.path, file.mpp)
        slide.missing |= surveyed.missing()
        stored = tiles_near(tissue := surveyed.tissue(), slide, settings.size_px)
        digests = _store_tiles(slide, stored, folder, settings)
        (folder / STORED_FILE).write_bytes(stored.tobytes())
        # The finer level may have damage that the overview's level has not.
        tissue = without_damage(tissue, slide)
        shape = np.array([slide.width, slide.height, settings.size_px])
        facts = {"key": array_digest([shape, tissue, stored, digests])}
        write_json(folder / "slide.json", facts | _save_masks(folder, tissue, slide.missing))
        confirm_unchanged(file.path, file.md5, companion_files(file.path), store)

    folder = cached("tiles", (file.md5, file.mpp, surveyed.key, settings), write_tiles, store)
    own = {"folder": folder, "tile_px": settings.size_px} | read_json(folder / "slide.json")
    return TiledSlide(**vars(surveyed) | own)


def tiled_slides(rows: "pd.DataFrame", inputs: Path, settings: TileSettings) -> list[TiledSlide]:
    """The tiles of each row of the cohort's table of slides, decoded if need be."""
    return [tile_slide(slide_file(row, inputs), settings) for row in rows.itertuples()]


def _save_masks(folder: Path, tissue: Mask, missing: Mask) -> dict[str, int]:
    """Saves the masks of tissue and of damage, and returns how many patches each has."""
    Image.fromarray(tissue).save(folder / "tissue.png")
    Image.fromarray(missing).save(folder / "missing.png")
    return {"tissue_patches": int(tissue.sum()), "missing_patches": int(missing.sum())}


def _read_mask(path: Path) -> Mask:
    with Image.open(path) as mask:
        return np.asarray(mask)


def _thumbnail(overview: NDArray[np.uint8]) -> Image.Image:
    picture = Image.fromarray(overview)
    picture.thumbnail((OVERVIEW_PX, OVERVIEW_PX))
    return picture


def _store_tiles(
    slide: Slide, stored: Mask, folder: Path, settings: TileSettings
) -> NDArray[np.uint8]:
    """Writes the `stored` tiles, and returns the bytes of each one's digest."""
    size, (rows, columns) = settings.size_px, stored.shape
    block, band = math.ceil(BLOCK_PX / size), math.ceil(BAND_PX / size)

    digests = np.zeros((stored.size, hashlib.sha256().digest_size), np.uint8)

    def store_block(corner: tuple[int, int]) -> None:
        top, left = corner
        for row in range(top, min(top + block, rows), band):
            wanted = stored[row : min(row + band, top + block), left : left + block]
            for first, end in _column_runs(wanted):
                x, y = (left + first) * size, row * size
                pixels = _read_padded(slide, x, y, (end - first) * size, len(wanted) * size)
                for down, across in np.argwhere(wanted[:, first:end]):
                    tile = pixels[down * size :, across * size :][:size, :size]
                    number = (row + down) * columns + left + first + across
                    jpeg = imagecodecs.jpeg8_encode(tile, settings.jpeg_quality, subsampling="444")
                    (folder / f"{number}.jpg").write_bytes(jpeg)
                    digests[number] = list(hashlib.sha256(jpeg).digest())

    corners = itertools.product(range(0, rows, block), range(0, columns, block))
    on_all_cores(store_block, list(corners))
    return digests


def _column_runs(wanted: Mask) -> NDArray[np.intp]:
    """Where each run of columns that hold a True starts and ends."""
    return np.flatnonzero(np.diff(wanted.any(axis=0), prepend=False, append=False)).reshape(-1, 2)


def _read_padded(slide: Slide, x: int, y: int, width: int, height: int) -> NDArray[np.uint8]:
    # Repeating the last pixels keeps a JPEG edge artefact out of the slide.
    right, below = max(x + width - slide.width, 0), max(y + height - slide.height, 0)
    pixels = slide.read(x, y, width - right, height - below, skip_damage=True)
    return np.pad(pixels, ((0, below), (0, right), (0, 0)), "edge") if right or below else pixels


def tiles_near(tissue: Mask, slide: Slide, size: int) -> Mask:
    """The tiles that a network can see from some patch of tissue."""
    seen, patches = in_sight_of(tissue), size // PATCH_PX
    rows, columns = math.ceil(slide.height / size), math.ceil(slide.width / size)
    overhang = ((0, rows * patches - seen.shape[0]), (0, columns * patches - seen.shape[1]))
    by_tile = np.pad(seen, overhang, mode="edge").reshape(rows, patches, columns, patches)
    return np.asarray(by_tile.any(axis=(1, 3)))
