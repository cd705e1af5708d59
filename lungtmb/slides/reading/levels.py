"""Settles the scale of each level of a pyramid.

OpenSlide divides the levels' sizes, which is wrong where each is padded to whole tiles.
"""

import math
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
import tifffile

from lungtmb.slides.formats import companion_files
from lungtmb.slides.reading.stored import MALFORMED, Size

STEPS = (2, 3, 4, 8, 16)  # by which a level is usually smaller than the one before
USUAL_TILE = (256, 256)  # stands in for that of a file in strips
STATED_ROUNDING = 0.01
MOST_PADDING = 4  # a level's side over that of its picture
UM_PER_RESOLUTION_UNIT = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}


def downsamples(
    sizes: Sequence[Size], tile: Size, presumed: Sequence[float], stated_mpp: Mapping[Size, float]
) -> list[float]:
    """How much coarser each level is than the first, up to the first level that is in doubt.

    `presumed` are the downsamples to keep where no level is padded, or zeros for the stated ones.
    """
    found, tile = [1.0], tile if all(tile) else USUAL_TILE
    for size, guess in zip(sizes[1:], presumed[1:], strict=True):
        stated = stated_mpp.get(size, 0) / (stated_mpp.get(sizes[0]) or math.inf)
        downsample = _downsample(sizes[0], size, tile, found[-1], guess, stated)
        if downsample is None or downsample <= found[-1]:
            break  # a finer level serves in its place
        found.append(downsample)
    return found


def is_reduction(full: Size, size: Size, downsample: float) -> bool:
    """Whether `size` is `full` over `downsample`, rounded either way."""
    return downsample > 0 and bool(np.abs(np.divide(full, downsample) - size).max() <= 1)


def tiff_mpp(page: tifffile.TiffPage) -> tuple[float, float]:
    """Microns per pixel across and down by the resolution tags, or 0 where they give none."""
    unit_um = UM_PER_RESOLUTION_UNIT.get(page.resolutionunit, 0)
    fractions = (page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY")
    across, down = (unit_um * units / pixels if pixels else 0 for pixels, units in fractions)
    return across, down


def stated_in_tiff(path: Path) -> dict[Size, float]:
    """Microns per pixel by a level's size."""
    stated: dict[Size, float] = {}
    with suppress(*MALFORMED), tifffile.TiffFile(path) as file:
        for page in (page.aspage() for page in file.pages):
            if page.is_tiled:
                stated.setdefault((page.imagewidth, page.imagelength), tiff_mpp(page)[0])
    return stated


def stated_in_dicom(path: Path) -> dict[Size, float]:
    """Microns per pixel by a level's size."""
    stated = {}
    for file in (path, *companion_files(path)):
        # OpenSlide tells only of a folder's finest level, so each file gets a folder to itself.
        with tempfile.TemporaryDirectory() as folder, suppress(openslide.OpenSlideError):
            (alone := Path(folder, "level.dcm")).symlink_to(file.resolve())
            with openslide.OpenSlide(alone) as level:  # fails for a label or an overview
                stated[level.dimensions] = float(level.properties.get("openslide.mpp-x", 0))
    return stated


def _downsample(
    full: Size, size: Size, tile: Size, finer: float, presumed: float, stated: float
) -> float | None:
    """What the file states, unless the size rules that out: many repeat the first level's scale."""
    full_padding, padding = np.gcd(full, tile), np.gcd(size, tile)  # the most that each could have

    def holds_picture(downsample: float) -> bool:
        return bool(((full - full_padding) / downsample - 1 <= size).all())

    # Any of these that gives the level's size is right to within one of its pixels.
    ratios = (presumed, stated, max(full) / max(size))
    exact = next((ratio for ratio in ratios if is_reduction(full, size, ratio)), None)
    if exact and (padding < tile).any() and (full_padding < tile).any():
        return exact
    if math.isclose(stated, round(stated), rel_tol=STATED_ROUNDING):
        stated = float(round(stated))
    if finer < stated <= MOST_PADDING * np.divide(full, size).max() and holds_picture(stated):
        return stated
    if exact and is_reduction(full, size, 2 ** round(math.log2(exact))):
        return exact
    possible = [
        downsample
        for downsample in (float(round(finer) * step) for step in STEPS)
        if holds_picture(downsample) and (size < np.divide(full, downsample) + padding + 1).all()
    ]
    return possible[0] if len(possible) == 1 else None
