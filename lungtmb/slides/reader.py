"""Reads any slide that OpenSlide opens, or a plain image, at a physical scale."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.slides.settings import CELL_PX

FINEST_MPP, COARSEST_MPP = 0.05, 1.25
# A level this much coarser than asked for still serves: 40x scans have one at 1.011 µm/px.
LEVEL_TOLERANCE = 1.03
BICUBIC_REACH_PX = 2
LARGEST_READ_PX = 2048
UNREADABLE = (openslide.OpenSlideError, OSError, Image.DecompressionBombError)


@dataclass(frozen=True)
class SlideFile:
    """A slide as the inventory knows it."""

    path: Path
    md5: str
    mpp: float


class Slide:
    """A slide whose coordinates are microns from the top left of its scanned area.

    `mpp`, the microns per pixel of the file's finest level, overrides what the file states.
    Raises `InputError` if the file cannot be read, or its scale is unknown or implausible.
    """

    def __init__(self, path: str | Path, mpp: float | None = None) -> None:
        self.path = Path(path)
        try:
            self._slide = openslide.open_slide(self.path)
        except UNREADABLE as error:
            raise InputError(f"{self.path.name}: not a readable slide ({error})") from error
        properties = self._slide.properties
        self.mpp = self._checked_scale(properties.get("openslide.mpp-x") if mpp is None else mpp)
        # Where the scanned area starts, as x and y in file pixels.
        self.origin = [int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        self.file_width, self.file_height = (
            int(properties.get(f"openslide.bounds-{side}", whole))
            for side, whole in zip(("width", "height"), self._slide.dimensions, strict=True)
        )
        self.width = int(self.file_width * self.mpp)
        self.height = int(self.file_height * self.mpp)
        if min(self.width, self.height) < CELL_PX:
            raise InputError(f"{self.path.name}: smaller than one {CELL_PX} µm cell")

    @property
    def cell_shape(self) -> tuple[int, int]:
        """Rows and columns of whole cells."""
        return self.height // CELL_PX, self.width // CELL_PX

    def read(self, x: int, y: int, width: int, height: int) -> NDArray[np.uint8]:
        """RGB at 1 µm/px. Whatever was not scanned is white."""
        return self._read_scaled(x, y, width, height, um_per_px=1)

    def overview(self) -> NDArray[np.uint8]:
        """RGB with one pixel a cell, read in pieces because a file may have no coarse level."""
        rows, columns = self.cell_shape
        level_mpp = self.mpp * self._slide.level_downsamples[self._level_for(CELL_PX)]
        step = math.ceil(LARGEST_READ_PX * level_mpp / CELL_PX)
        overview = np.empty((rows, columns, 3), np.uint8)
        for y in range(0, rows, step):
            for x in range(0, columns, step):
                piece = overview[y : y + step, x : x + step]
                piece[:] = self._read_scaled(x, y, piece.shape[1], piece.shape[0], CELL_PX)
        return overview

    def _checked_scale(self, stated: str | float | None) -> float:
        remedy = "give the true microns per pixel as `mpp` in the slide list"
        if stated is None:
            raise InputError(f"{self.path.name}: the file states no scale; {remedy}")
        if not FINEST_MPP <= float(stated) <= COARSEST_MPP:
            raise InputError(
                f"{self.path.name}: {float(stated):g} µm/px is too "
                f"{'coarse' if float(stated) > COARSEST_MPP else 'fine'} "
                f"({FINEST_MPP} to {COARSEST_MPP} can be used); if that scale is wrong, {remedy}"
            )
        return float(stated)

    def _level_for(self, um_per_px: int) -> int:
        return self._slide.get_best_level_for_downsample(um_per_px * LEVEL_TOLERANCE / self.mpp)

    def _read_scaled(
        self, x: int, y: int, width: int, height: int, um_per_px: int
    ) -> NDArray[np.uint8]:
        level = self._level_for(um_per_px)
        downsample = self._slide.level_downsamples[level]
        scale = um_per_px / (self.mpp * downsample)
        start = np.array(self.origin) / downsample + np.array([x, y]) * scale
        stop = start + np.array([width, height]) * scale
        # With the filter's reach included, neighbouring reads join without a seam. The reach
        # stops at the slide's edge, or white would bleed in.
        reach = BICUBIC_REACH_PX * max(scale, 1)
        level_size = self._slide.level_dimensions[level]
        first = np.floor(np.minimum(start, np.maximum(start - reach, 0)))
        last = np.ceil(np.maximum(stop, np.minimum(stop + reach, level_size)))
        left, top = (round(edge * downsample) for edge in first)
        size = (int(last[0] - first[0]), int(last[1] - first[1]))
        try:
            region = self._slide.read_region((left, top), level, size)
        except UNREADABLE as error:
            raise InputError(f"{self.path.name}: damaged image data ({error})") from error
        opaque = Image.new("RGB", size, "white")
        opaque.paste(region, mask=region)
        box = (*(start - first), *(stop - first))
        return np.asarray(opaque.resize((width, height), Image.Resampling.BICUBIC, box))
