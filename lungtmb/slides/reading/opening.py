"""Opens a slide file and settles its scale, or refuses it before any pixel is decoded.

`Handles` then lets many threads read the open file through OpenSlide.
"""

import math
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import ExifTags, Image

from lungtmb.errors import InputError
from lungtmb.slides.formats import SCANNER_SUFFIXES, SLIDE_SUFFIXES, require_file
from lungtmb.slides.reading.ome import OmeTiff, open_ome_tiff

FINEST_MPP, COARSEST_MPP = 0.05, 1.25
# A converter that takes millimetres for centimetres makes 20x scans as fine as the finest 100x.
FINEST_USUAL_MPP, OIL_POWER, LOW_POWER = 0.06, 60, 10
SQUARENESS_TOLERANCE = 0.02
SCALE_DOUBT = 0.1  # a given scale contradicts a stated one if it differs by a larger share
LARGEST_DECODE_MPX = 80  # of a plain image or one stored tile, which are decoded whole
PLAIN_FORMATS = ("PNG", "JPEG", "TIFF")  # Pillow would also claim HDF5 and PostScript
# Pillow reports some broken PNG files as a SyntaxError.
UNREADABLE = (openslide.OpenSlideError, OSError, SyntaxError, Image.DecompressionBombError)
SCALE_REMEDY = "give the true microns per pixel with `--mpp`, or as `mpp` in a study's slide list"

MOST_HANDLES = 8
LONGEST_LEAD_PX, UNNOTICED_SHIFT_PX = 64, 0.02


class Handles:
    """OpenSlide's handles on one file, for many threads.

    Each read has a handle to itself, because after one error a handle refuses every call.
    """

    def __init__(self, path: Path, first: openslide.AbstractSlide) -> None:
        self._path, self._idle, self._downsamples = path, [first], first.level_downsamples
        self.is_plain_image = isinstance(first, openslide.ImageSlide)
        # Each handle on a plain image would decode all of it.
        self._turn = threading.Semaphore(1 if self.is_plain_image else MOST_HANDLES)

    def region(self, level: int, left: int, top: int, width: int, height: int) -> NDArray[np.uint8]:
        """RGB of a rectangle in the pixels of `level`. What was not scanned is white."""
        downsample = self._downsamples[level]
        right, down = _lead_px(left, downsample), _lead_px(top, downsample)
        x, y = round((left - right) * downsample), round((top - down) * downsample)
        with self._turn:
            try:
                handle = self._idle.pop()
            except IndexError:
                handle = _open_with_openslide(self._path)
            region = handle.read_region((x, y), level, (width + right, height + down))
            self._idle.append(handle)  # only one that has not failed
        opaque = Image.new("RGB", region.size, "white")
        opaque.paste(region, mask=region)
        return np.asarray(opaque)[down:, right:]


def open_file(path: Path) -> openslide.AbstractSlide | OmeTiff:
    """The open slide or plain image. Raises `InputError` if it cannot be read."""
    require_file(path)
    with _refusing_unreadable(path):
        # A scanner's own format may carry OME-XML too.
        if openslide.OpenSlide.detect_format(path) in {None, "generic-tiff"} and (
            ome := open_ome_tiff(path)
        ):
            if any(math.prod(each.codec.shape) > LARGEST_DECODE_MPX * 1e6 for each in ome.stored):
                raise _too_large(path)
            return ome
    return _open_with_openslide(path)


def checked_mpp(name: str, properties: Mapping[str, str], given: float | None) -> float:
    """Microns per pixel, as given or else as stated. Raises `InputError` if implausible.

    Magnification never gives the scale: scanners disagree on what 20x means.
    """
    mpp = _stated_mpp(name, properties) if given is None else float(given)
    if not FINEST_MPP <= mpp <= COARSEST_MPP:
        raise InputError(
            f"{name}: {mpp:g} µm/px is too {'coarse' if mpp > COARSEST_MPP else 'fine'} "
            f"({FINEST_MPP} to {COARSEST_MPP} can be used); if that scale is wrong, {SCALE_REMEDY}"
        )
    return mpp


def tile_size(properties: Mapping[str, str]) -> tuple[int, int]:
    """The width and height of the finest level's tiles, or zeros if it has none."""
    width, height = (
        int(properties.get(f"openslide.level[0].tile-{side}", 0)) for side in ("width", "height")
    )
    return width, height


def _open_with_openslide(path: Path) -> openslide.AbstractSlide:
    with _refusing_unreadable(path):
        # Pillow would take a scanner's truncated file for a plain TIFF.
        if path.suffix.lower() in SCANNER_SUFFIXES or openslide.OpenSlide.detect_format(path):
            return _open_scan(path)
        return _open_plain(path)


@contextmanager
def _refusing_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UNREADABLE as error:
        if path.suffix.lower() not in SLIDE_SUFFIXES:
            known = " ".join(sorted(SLIDE_SUFFIXES))
            raise InputError(f"{path.name}: not a readable slide; give one of {known}") from error
        raise InputError(
            f"{path.name}: not a readable slide ({error}); if it is incomplete, copy it again"
        ) from error


def _stated_mpp(name: str, properties: Mapping[str, str]) -> float:
    across = float(properties.get("openslide.mpp-x", 0))
    down = float(properties.get("openslide.mpp-y", across))
    if not across > 0:
        raise InputError(f"{name}: the file states no scale; {SCALE_REMEDY}")
    if abs(down / across - 1) > SQUARENESS_TOLERANCE:
        raise InputError(
            f"{name}: its pixels are not square ({across:g} by {down:g} µm); "
            f"resample it, or if that scale is wrong, {SCALE_REMEDY}"
        )
    power = float(properties.get("openslide.objective-power", 0))
    if (across < FINEST_USUAL_MPP and power < OIL_POWER) or (
        across * 10 <= COARSEST_MPP and 1 < power <= LOW_POWER
    ):
        source = f"a {power:g}x objective gives" if power else "bright-field scanners give"
        raise InputError(
            f"{name}: its scale of {across:g} µm/px is too fine, finer than {source}; "
            f"converters often write a tenth of the true scale, so {SCALE_REMEDY}"
        )
    return across


def _open_scan(path: Path) -> openslide.OpenSlide:
    scan = openslide.OpenSlide(path)
    if math.prod(tile_size(scan.properties)) > LARGEST_DECODE_MPX * 1e6:
        raise _too_large(path)
    return scan


def _open_plain(path: Path) -> openslide.ImageSlide:
    """Its dpi describes a print or a screen, so a plain image never states a scale."""
    with warnings.catch_warnings(action="ignore"), Image.open(path, formats=PLAIN_FORMATS) as image:
        if image.width * image.height > LARGEST_DECODE_MPX * 1e6:
            raise _too_large(path)
        # Pillow would decode all of a PNG to find its tags.
        if image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
            raise InputError(
                f"{path.name}: its EXIF orientation turns it in some programs and not in others, "
                "so annotations could be misplaced; save it upright, for example as PNG"
            )
    return openslide.ImageSlide(path)


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path.name}: over {LARGEST_DECODE_MPX} megapixels in one piece; save it as a tiled TIFF"
    )


def _lead_px(edge: int, downsample: float) -> int:
    """How much earlier to start a read, so that it starts on a whole pixel of the finest level.

    OpenSlide takes no other place, and blurs a level to shift it by the remainder.
    """
    for lead in range(min(edge, LONGEST_LEAD_PX) + 1):
        if abs(math.remainder((edge - lead) * downsample, 1)) < UNNOTICED_SHIFT_PX * downsample:
            return lead
    return 0
