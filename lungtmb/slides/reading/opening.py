"""Opens a slide file and settles its scale, or refuses it before any pixel is decoded."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import openslide
from PIL import ExifTags, Image

from lungtmb.errors import InputError
from lungtmb.slides.formats import SCANNER_SUFFIXES, SLIDE_SUFFIXES, require_file

FINEST_MPP, COARSEST_MPP = 0.05, 1.25
SQUARENESS_TOLERANCE = 0.02
LARGEST_DECODE_MPX = 80  # of a plain image or one stored tile, which are decoded whole
PLAIN_FORMATS = ("PNG", "JPEG", "TIFF")  # Pillow would also claim HDF5 and PostScript
# Pillow reports some broken PNG files as a SyntaxError.
UNREADABLE = (openslide.OpenSlideError, OSError, SyntaxError, Image.DecompressionBombError)
SCALE_REMEDY = "give the true microns per pixel with `--mpp`, or as `mpp` in a study's slide list"


def open_file(path: Path) -> openslide.AbstractSlide:
    require_file(path)
    try:
        # Pillow would take a scanner's truncated file for a plain TIFF.
        if path.suffix.lower() in SCANNER_SUFFIXES or openslide.OpenSlide.detect_format(path):
            return _open_scan(path)
        return _open_plain(path)
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UNREADABLE as error:
        if path.suffix.lower() not in SLIDE_SUFFIXES:
            known = " ".join(sorted(SLIDE_SUFFIXES))
            raise InputError(f"{path.name}: not a readable slide; give one of {known}") from error
        raise InputError(
            f"{path.name}: not a readable slide ({error}); if it is incomplete, copy it again"
        ) from error


def checked_mpp(name: str, properties: Mapping[str, str], given: float | None) -> float:
    """Magnification is never consulted: scanners disagree on what 20x means."""
    mpp = _stated_mpp(name, properties) if given is None else float(given)
    if not FINEST_MPP <= mpp <= COARSEST_MPP:
        raise InputError(
            f"{name}: {mpp:g} µm/px is too {'coarse' if mpp > COARSEST_MPP else 'fine'} "
            f"({FINEST_MPP} to {COARSEST_MPP} can be used); if that scale is wrong, {SCALE_REMEDY}"
        )
    return mpp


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
    return across


def _open_scan(path: Path) -> openslide.OpenSlide:
    scan = openslide.OpenSlide(path)
    width, height = (
        int(scan.properties.get(f"openslide.level[0].tile-{side}", 0))
        for side in ("width", "height")
    )
    if width * height > LARGEST_DECODE_MPX * 1e6:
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
