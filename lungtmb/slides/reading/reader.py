"""Reads any slide that OpenSlide opens, an OME-TIFF or a plain image, at a physical scale.

Colours are the stored values, as OpenSlide gives them. No ICC profile is applied or passed on.
"""

import bisect
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lungtmb.errors import InputError
from lungtmb.pipeline.parallel import on_all_cores
from lungtmb.slides.reading.levels import downsamples, stated_in_dicom, stated_in_tiff
from lungtmb.slides.reading.ome import OmeTiff
from lungtmb.slides.reading.opening import (
    SCALE_REMEDY,
    UNREADABLE,
    Handles,
    checked_mpp,
    open_file,
    tile_size,
)
from lungtmb.slides.reading.resampling import Axis, resample
from lungtmb.slides.reading.stored import STRIP_READ_ROWS, VENDORS, StoredLevel, stored_levels
from lungtmb.slides.settings import PATCH_PX

# A level this much coarser than asked for still serves: 40x scans have one at 1.011 µm/px.
LEVEL_TOLERANCE = 1.03
OVERVIEW_BAND_PATCHES = 512
LARGEST_READ_PX, SMALLEST_RETRY_PX = 1152, 64  # in the pixels of the level read
LONGEST_SIDE_MM, LARGEST_AREA_MM2 = 100, 4000
MAX_MISSING_SHARE = 0.1
MAX_FAILED_READS = 5000  # each costs a reopening; about a hundred corrupt tiles


@dataclass(frozen=True)
class SlideFile:
    """A slide as the inventory knows it."""

    path: Path
    md5: str
    mpp: float


class _Region(NamedTuple):
    """Pixels to fill, and the place of their top left."""

    pixels: NDArray[np.uint8]
    x: int
    y: int

    def parts(self, longest_px: float, tallest_px: float) -> list["_Region"]:
        """The region, halved until each part is within both limits or is one pixel."""
        height, width, _ = self.pixels.shape
        too_tall = height > max(1, tallest_px)
        if max(width, height) <= max(1, longest_px) and not too_tall:
            return [self]
        halves = self.halves(side_by_side=width > height and not too_tall)
        return [part for half in halves for part in half.parts(longest_px, tallest_px)]

    def halves(self, *, side_by_side: bool) -> tuple["_Region", "_Region"]:
        pixels, x, y = self
        down, right = pixels.shape[0] // 2, pixels.shape[1] // 2
        if side_by_side:
            return _Region(pixels[:, :right], x, y), _Region(pixels[:, right:], x + right, y)
        return _Region(pixels[:down], x, y), _Region(pixels[down:], x, y + down)


class Slide:
    """A slide whose coordinates are microns from the top left of its scanned area.

    `mpp`, the microns per pixel of the file's finest level, overrides what the file states.
    Raises `InputError` if the file cannot be read, or its scale is unknown or implausible.
    Any number of threads may read one slide.
    """

    def __init__(self, path: str | Path, mpp: float | None = None) -> None:
        self.path = Path(path)
        file = open_file(self.path)
        properties = file.properties
        self.mpp = checked_mpp(self.path.name, properties, mpp)
        self.stated_mpp = float(properties.get("openslide.mpp-x", 0)) or None
        self.vendor = properties.get("openslide.vendor", "plain image")
        # Where the scanned area starts, as x and y in file pixels.
        self.origin = [int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        self.file_width, self.file_height = (
            int(properties.get(f"openslide.bounds-{side}", whole))
            for side, whole in zip(("width", "height"), file.dimensions, strict=True)
        )
        self.width, self.height = self.size_at(1)
        self._check_size()
        self.missing = np.zeros(self.patch_shape, bool)  # the patches found damaged so far
        self._failed_reads = 0
        self._sizes, self._presumed_downsamples = file.level_dimensions, file.level_downsamples
        self._tile = tile_size(properties)
        self._source = file if isinstance(file, OmeTiff) else Handles(self.path, file)

    @property
    def patch_shape(self) -> tuple[int, int]:
        """Rows and columns of whole patches."""
        return self.height // PATCH_PX, self.width // PATCH_PX

    @property
    def levels(self) -> list[tuple[int, int, float]]:
        """The width, height and microns per pixel of each level whose scale is known."""
        stored = zip(self._sizes, self._downsamples, strict=False)
        return [(width, height, self.mpp * downsample) for (width, height), downsample in stored]

    def size_at(self, um_per_px: float) -> tuple[int, int]:
        """The width and height of the scanned area, in whole pixels of that scale."""
        if not 0 < um_per_px < math.inf:
            raise ValueError(f"um_per_px must be above 0, not {um_per_px}")
        zoom = self.mpp / um_per_px
        return int(self.file_width * zoom), int(self.file_height * zoom)

    def read(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        *,
        um_per_px: float = 1,
        skip_damage: bool = False,
    ) -> NDArray[np.uint8]:
        """RGB of a rectangle of the slide at `um_per_px`. Whatever was not scanned is white.

        All four numbers count pixels of that scale, so by default they are microns.
        Damage raises `InputError`, or with `skip_damage` is white and marked in `missing`.
        """
        x, y, width, height = map(operator.index, (x, y, width, height))  # NumPy's could overflow
        pixels = np.empty((height, width, 3), np.uint8)
        left, top, (right, bottom) = max(x, 0), max(y, 0), self.size_at(um_per_px)
        scanned = pixels[top - y : max(bottom - y, 0), left - x : max(right - x, 0)]
        if scanned.size < pixels.size:
            pixels[:] = 255
        if scanned.size:
            self._fill(_Region(scanned, left, top), um_per_px, skip_damage)
        return pixels

    def overview(self) -> NDArray[np.uint8]:
        """RGB with one pixel a patch. Damage is white and marked in `missing`."""
        pixels = np.empty((*self.patch_shape, 3), np.uint8)

        def fill_band(top: int) -> None:
            band = _Region(pixels[top : top + OVERVIEW_BAND_PATCHES], 0, top)
            self._fill(band, PATCH_PX, skip_damage=True)

        on_all_cores(fill_band, range(0, len(pixels), OVERVIEW_BAND_PATCHES))
        return pixels

    def damaged(self, how: object) -> InputError:
        """The error to raise for this slide's damaged pixels."""
        return InputError(f"{self.path.name}: damaged image data ({how}); copy or scan it again")

    def _check_size(self) -> None:
        if min(self.width, self.height) < PATCH_PX:
            raise InputError(
                f"{self.path.name}: smaller than one {PATCH_PX} µm patch; give a larger image"
            )
        width_mm, height_mm = self.width / 1000, self.height / 1000
        if max(width_mm, height_mm) > LONGEST_SIDE_MM or width_mm * height_mm > LARGEST_AREA_MM2:
            raise InputError(
                f"{self.path.name}: {width_mm:.0f} x {height_mm:.0f} mm is over the limit of "
                f"{LONGEST_SIDE_MM} mm a side or {LARGEST_AREA_MM2} mm²; "
                f"if {self.mpp:g} µm/px is wrong, {SCALE_REMEDY}"
            )

    def _fill(self, region: _Region, um_per_px: float, skip_damage: bool) -> None:
        """Reads a region from the coarsest level that serves, in parts that threads share."""
        coarsest = um_per_px * LEVEL_TOLERANCE / self.mpp
        level = max(bisect.bisect(self._downsamples, coarsest) - 1, 0)
        scale = um_per_px / (self.mpp * self._downsamples[level])
        in_strips = bool(self._stored) and self._stored[level].has_wide_strips
        tallest_px = STRIP_READ_ROWS / scale if in_strips else math.inf

        def fill(part: _Region) -> None:
            try:
                self._resample(*part, level, scale, quick=um_per_px < PATCH_PX)
                return
            except UNREADABLE as error:
                self._tolerate(error, skip_damage)
            height, width, _ = part.pixels.shape
            if max(width, height) <= max(1, SMALLEST_RETRY_PX / scale):
                lost = _patches(part.y, height, um_per_px), _patches(part.x, width, um_per_px)
                self.missing[lost], part.pixels[:] = True, 255
            else:  # to close in on the damage
                for half in part.halves(side_by_side=width > height):
                    self._fill(half, um_per_px, skip_damage)

        on_all_cores(fill, region.parts(LARGEST_READ_PX / scale, tallest_px))

    def _tolerate(self, error: Exception, skip_damage: bool) -> None:
        if not skip_damage or self._source.is_plain_image:
            raise self.damaged(error) from error
        self._failed_reads += 1
        lost = np.count_nonzero(self.missing) / self.missing.size
        if lost > MAX_MISSING_SHARE or self._failed_reads > MAX_FAILED_READS:
            raise self.damaged(f"too much cannot be read: {error}") from error

    @cached_property
    def _downsamples(self) -> Sequence[float]:
        presumed = self._presumed_downsamples
        if isinstance(self._source, OmeTiff):
            stated = self._source.stated_mpp
        elif self.vendor == "dicom":
            stated, presumed = stated_in_dicom(self.path), [0] * len(presumed)
        elif self.vendor in VENDORS:
            stated = stated_in_tiff(self.path)
        else:  # OpenSlide knows the other scanners' ways, Philips's padded TIFF among them
            return presumed
        return downsamples(self._sizes, self._tile, presumed, stated)

    @cached_property
    def _stored(self) -> list[StoredLevel]:
        if isinstance(self._source, OmeTiff):
            return self._source.stored
        return stored_levels(self.path, self._sizes) if self.vendor in VENDORS else []

    def _resample(
        self, pixels: NDArray[np.uint8], x: int, y: int, level: int, scale: float, *, quick: bool
    ) -> None:
        """Without `quick` the grain is kept as it is, because the tissue mask depends on it."""

        def axes(halvings: int, shift_px: float) -> tuple[Axis, Axis]:
            def axis(along: int, start: int, length: int, extent: int) -> Axis:
                downsample, origin = self._downsamples[level], self.origin[along]
                end = min(math.ceil((origin + extent) / downsample), self._sizes[level][along])
                near = origin / downsample / 2**halvings + shift_px
                step, end = scale / 2**halvings, max(end >> halvings, 1)
                return Axis(start, length, near, step, end, reduced=halvings > 0)

            height, width, _ = pixels.shape
            return axis(0, x, width, self.file_width), axis(1, y, height, self.file_height)

        if self._stored:
            stored = self._stored[level]
            # Reduced decoding aliases fine detail, so it stops a halving short. Only the scan
            # itself, which its optics have blurred, may be halved straight to the scale wanted.
            possible = math.floor(math.log2(scale * LEVEL_TOLERANCE))
            wanted = 1 if quick and level == 0 and possible == 1 else max(possible - 1, 0)
            halvings = min(wanted, stored.most_halvings)
            source = partial(stored.region, halvings=halvings)
            with suppress(ValueError, OSError):  # the source judges what is unusual or damaged
                shift_px = stored.codec.shift_px(halvings)
                return resample(source, *axes(halvings, shift_px), pixels, quick=quick)
        return resample(partial(self._source.region, level), *axes(0, 0), pixels, quick=False)


def slide_file(row: Any, inputs: Path) -> SlideFile:
    """The slide of a row of the cohort's table of slides, inside the folder `inputs`."""
    return SlideFile(inputs / row.path, row.md5, float(row.mpp))


def _patches(start: int, length: int, um_per_px: float) -> slice:
    """Every patch that a span of pixels touches."""
    first_um, end_um = max(start * um_per_px, 0), max((start + length) * um_per_px, 0)
    return slice(int(first_um // PATCH_PX), math.ceil(end_um / PATCH_PX))
