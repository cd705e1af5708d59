"""Reads any slide that OpenSlide opens, or a plain image, at a physical scale.

Colours are the stored values, as OpenSlide gives them. No ICC profile is applied or passed on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.slides.opening import SCALE_REMEDY, checked_mpp, open_file
from lungtmb.slides.opening import UNREADABLE as UNREADABLE
from lungtmb.slides.settings import CELL_PX

# A level this much coarser than asked for still serves: 40x scans have one at 1.011 µm/px.
LEVEL_TOLERANCE = 1.03
BICUBIC_REACH_PX = 2
LARGEST_READ_PX, SMALLEST_RETRY_PX = 2048, 64  # in the pixels of the level read
LONGEST_SIDE_MM, LARGEST_AREA_MM2 = 100, 4000
MAX_MISSING_SHARE = 0.1
MAX_FAILED_READS = 5000  # each costs a reopening; about a hundred corrupt tiles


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
        self._slide = open_file(self.path)
        properties = self._slide.properties
        self.mpp = checked_mpp(self.path.name, properties, mpp)
        self.vendor = properties.get("openslide.vendor", "plain image")
        # Where the scanned area starts, as x and y in file pixels.
        self.origin = [int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        self.file_width, self.file_height = (
            int(properties.get(f"openslide.bounds-{side}", whole))
            for side, whole in zip(("width", "height"), self._slide.dimensions, strict=True)
        )
        self.width = int(self.file_width * self.mpp)
        self.height = int(self.file_height * self.mpp)
        self._check_size()
        self.missing = np.zeros(self.cell_shape, bool)  # the cells found damaged so far
        self._failed_reads = 0

    @property
    def cell_shape(self) -> tuple[int, int]:
        """Rows and columns of whole cells."""
        return self.height // CELL_PX, self.width // CELL_PX

    @property
    def levels(self) -> list[tuple[int, int, float]]:
        """The width, height and microns per pixel of each level in the file."""
        stored = zip(self._slide.level_dimensions, self._slide.level_downsamples, strict=True)
        return [(width, height, self.mpp * downsample) for (width, height), downsample in stored]

    def read(
        self, x: int, y: int, width: int, height: int, *, skip_damage: bool = False
    ) -> NDArray[np.uint8]:
        """RGB at 1 µm/px. Whatever was not scanned is white.

        Damage raises `InputError`, or with `skip_damage` is white and marked in `missing`.
        """
        pixels = np.full((height, width, 3), 255, np.uint8)
        self._fill(pixels, x, y, 1, skip_damage)
        return pixels

    def overview(self) -> NDArray[np.uint8]:
        """RGB with one pixel a cell. Damage is white and marked in `missing`."""
        pixels = np.full((*self.cell_shape, 3), 255, np.uint8)
        self._fill(pixels, 0, 0, CELL_PX, skip_damage=True)
        return pixels

    def damaged(self, how: object) -> InputError:
        return InputError(f"{self.path.name}: damaged image data ({how}); copy or scan it again")

    def _check_size(self) -> None:
        if min(self.width, self.height) < CELL_PX:
            raise InputError(f"{self.path.name}: smaller than one {CELL_PX} µm cell")
        width_mm, height_mm = self.width / 1000, self.height / 1000
        if max(width_mm, height_mm) > LONGEST_SIDE_MM or width_mm * height_mm > LARGEST_AREA_MM2:
            raise InputError(
                f"{self.path.name}: {width_mm:.0f} x {height_mm:.0f} mm is over the limit of "
                f"{LONGEST_SIDE_MM} mm a side or {LARGEST_AREA_MM2} mm²; "
                f"if {self.mpp:g} µm/px is wrong, {SCALE_REMEDY}"
            )

    def _fill(
        self, pixels: NDArray[np.uint8], x: int, y: int, um_per_px: int, skip_damage: bool
    ) -> None:
        """Halves a region until it is small enough to read, or to give up as damaged."""
        height, width, _ = pixels.shape
        level = self._slide.get_best_level_for_downsample(um_per_px * LEVEL_TOLERANCE / self.mpp)
        scale = um_per_px / (self.mpp * self._slide.level_downsamples[level])
        if max(width, height) * scale <= LARGEST_READ_PX:
            try:
                pixels[:] = self._resampled(x, y, width, height, level, scale)
                return
            except UNREADABLE as error:
                self._recover(error, skip_damage)
            if max(width, height) <= max(1, SMALLEST_RETRY_PX / scale):
                rows, columns = _cells(y, height, um_per_px), _cells(x, width, um_per_px)
                self.missing[rows, columns] = True
                return
        for half, right, down in _halves(pixels):
            self._fill(half, x + right, y + down, um_per_px, skip_damage)

    def _recover(self, error: Exception, skip_damage: bool) -> None:
        # After one error OpenSlide's handle refuses every call.
        self._slide.close()
        self._slide = open_file(self.path)
        if not skip_damage or isinstance(self._slide, openslide.ImageSlide):
            raise self.damaged(error) from error
        self._failed_reads += 1
        lost = np.count_nonzero(self.missing) / self.missing.size
        if lost > MAX_MISSING_SHARE or self._failed_reads > MAX_FAILED_READS:
            raise self.damaged(f"too much cannot be read: {error}") from error

    def _resampled(
        self, x: int, y: int, width: int, height: int, level: int, scale: float
    ) -> NDArray[np.uint8]:
        downsample = self._slide.level_downsamples[level]
        start = np.array(self.origin) / downsample + np.array([x, y]) * scale
        stop = start + np.array([width, height]) * scale
        # With the filter's reach included, neighbouring reads join without a seam. The reach
        # stops at the slide's edge, or white would bleed in.
        reach = BICUBIC_REACH_PX * max(scale, 1)
        near = np.array(self.origin) / downsample
        far = near + np.array([self.file_width, self.file_height]) / downsample
        far = np.minimum(far, self._slide.level_dimensions[level])
        first = np.floor(np.minimum(start, np.maximum(start - reach, near)))
        last = np.ceil(np.maximum(stop, np.minimum(stop + reach, far)))
        left, top = (round(edge * downsample) for edge in first)
        size = (int(last[0] - first[0]), int(last[1] - first[1]))
        region = self._slide.read_region((left, top), level, size)
        opaque = Image.new("RGB", size, "white")
        opaque.paste(region, mask=region)
        box = (*(start - first), *(stop - first))
        return np.asarray(opaque.resize((width, height), Image.Resampling.BICUBIC, box))


def _halves(pixels: NDArray[np.uint8]) -> Iterator[tuple[NDArray[np.uint8], int, int]]:
    """Views of both halves, each with its x and y."""
    height, width, _ = pixels.shape
    if width > height:
        yield from ((pixels[:, : width // 2], 0, 0), (pixels[:, width // 2 :], width // 2, 0))
    else:
        yield from ((pixels[: height // 2], 0, 0), (pixels[height // 2 :], 0, height // 2))


def _cells(start: int, length: int, um_per_px: int) -> slice:
    """Every cell that a span of pixels touches."""
    first_um, end_um = max(start * um_per_px, 0), max((start + length) * um_per_px, 0)
    return slice(first_um // CELL_PX, -(-end_um // CELL_PX))
