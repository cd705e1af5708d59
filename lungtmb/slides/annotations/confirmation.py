"""Tells what a person drew or confirmed from what a model only suggested.

A suggested outline has the class `unconfirmed acinar`, and never `acinar`. QuPath keeps an
object's class through every edit and export, and an outline that loses it has no class at all.
So nothing that is dropped on the way can turn a suggestion into a label. Only an act can: giving
the outline a real class, or giving its square the class `confirmed square`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from lungtmb.slides.annotations.names import UNCONFIRMED
from lungtmb.slides.annotations.outlines import Region
from lungtmb.slides.settings import plain_spelling

# The classes of a square's frame.
OPEN_SQUARE, CONFIRMED_SQUARE = f"{UNCONFIRMED} square", "confirmed square"
# In an object's name and measurements, where they outlast a change of its class.
SQUARE_TAG, MAP_TAG = "lungtmb square", "lungtmb map"
SLIDE_SIZE_TAG = re.compile(rf"{SQUARE_TAG} on (\d+) x (\d+) px")  # a frame's measurement
MAP_NOTICE = "For research only. Not for diagnosis"  # the only tag of an older model's map
LEAST_MAP_STEPS = 20  # edges of one patch in one object, which no hand would draw
GRID_TOLERANCE_PX = 0.02  # QuPath keeps two decimals

# What is counted among a file's skipped objects.
OPEN_SQUARES, OPEN_OUTLINES = f"{UNCONFIRMED} squares", f"{UNCONFIRMED} outlines"
CLASSED_SQUARES, EMPTY_SQUARES = "squares given a class of tissue", "confirmed but empty squares"
AWAITING_A_PERSON = {OPEN_SQUARES, OPEN_OUTLINES, CLASSED_SQUARES, EMPTY_SQUARES}


class Vetted(NamedTuple):
    """The regions that may label a slide, and counts of the others."""

    drawn: list[Region]
    confirmed: list[Region]  # suggestions, cut to their squares and with their plain classes
    skipped: Counter[str]


def is_square(region: Region) -> bool:
    """Whether the region is the frame of a suggested square, whatever has been done to it."""
    return _is(region, OPEN_SQUARE) or _is(region, CONFIRMED_SQUARE) or SQUARE_TAG in region.tags


def slide_sizes(regions: list[Region]) -> set[tuple[int, int]]:
    """The width and height in pixels of each slide for which these frames were suggested."""
    found = (SLIDE_SIZE_TAG.search(region.tags) for region in regions)
    return {(int(each[1]), int(each[2])) for each in found if each}


def with_maps_tagged(regions: list[Region], patch_px: float) -> list[Region]:
    """The regions, with its tag given back to a prediction's map that QuPath merged or split.

    Such a map is known by its staircase along the patches, whose side is `patch_px` of the file.
    A suggested outline may follow them too, but its class shows that it is no part of a map.
    """
    lengths = [_along_patches(region.geometry, patch_px) for region in regions]
    if not any(np.count_nonzero(each == 1) >= LEAST_MAP_STEPS for each in lengths):
        return regions
    return [
        replace(region, tags=f"{region.tags} {MAP_TAG}")
        # Half is enough, as a brush may have been over the rest.
        if np.count_nonzero(each) > len(each) / 2 and not _is_suggested(region)
        else region
        for region, each in zip(regions, lengths, strict=True)
    ]


def advice(skipped: Counter[str]) -> Iterator[str]:
    """What to do about the skipped objects that someone may have meant as labels."""
    if skipped[OPEN_OUTLINES]:
        yield (
            f"A model's outlines that nobody confirmed are no labels: {skipped[OPEN_OUTLINES]}. To "
            f"confirm a square, correct it in QuPath and give its frame the class "
            f"`{CONFIRMED_SQUARE}`. In a prediction's map, draw such a frame."
        )
    if frames := skipped[CLASSED_SQUARES] + skipped[EMPTY_SQUARES]:
        yield (
            f"Frames that were given a class, but label nothing: {frames}. Only the outlines in a "
            "frame are labels. To label a whole square, draw a rectangle on it."
        )


def vetted(regions: list[Region]) -> Vetted:
    """One file's regions, without the frames and without any suggestion that nobody confirmed.

    A suggested square confirms only its own kind of outline. One that a person drew also confirms
    a prediction's map.
    """
    squares = [region for region in regions if is_square(region)]
    done = [square for square in squares if _is(square, CONFIRMED_SQUARE)]
    undone = [square for square in squares if not _is(square, CONFIRMED_SQUARE)]
    # A file that was imported twice has an open frame on the confirmed one, and stale outlines.
    in_doubt = _covered(undone)
    checked = _covered(done) - in_doubt
    checked_on_map = _covered([each for each in done if SQUARE_TAG not in each.tags]) - in_doubt

    found = Vetted([], [], Counter())
    for region in (region for region in regions if not is_square(region)):
        is_map = MAP_TAG in region.tags or MAP_NOTICE in region.tags
        if not (is_map or _is_suggested(region)):
            found.drawn.append(region)
            continue
        parts = shapely.get_parts(region.geometry & (checked_on_map if is_map else checked))
        area = shapely.union_all(parts[shapely.area(parts) > 0])
        if area.is_empty:
            found.skipped[OPEN_OUTLINES] += 1
        else:
            label = re.sub(rf"^{UNCONFIRMED}[\s_-]*", "", region.label or "", flags=re.IGNORECASE)
            found.confirmed.append(replace(region, label=label, geometry=area, notes=()))

    labelled = shapely.STRtree([region.geometry for region in found.drawn + found.confirmed])
    found.skipped.update(
        OPEN_SQUARES if not each.label or _is(each, OPEN_SQUARE) else CLASSED_SQUARES
        for each in undone
    )
    found.skipped.update(
        EMPTY_SQUARES for each in done if not labelled.query(each.geometry, "intersects").size
    )
    return found


def _is(region: Region, label: str) -> bool:
    return plain_spelling(region.label or "") == plain_spelling(label)


def _is_suggested(region: Region) -> bool:
    return UNCONFIRMED in plain_spelling(" ".join([region.label or "", *region.notes]))


def _along_patches(area: shapely.Geometry, patch_px: float) -> NDArray[np.float64]:
    """For each edge of an area, its length in patches if it runs along their sides, or else 0."""
    corners_px, ring = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(area)), return_index=True
    )
    corners = np.rint(corners_px / patch_px)
    on_grid = (np.abs(corners * patch_px - corners_px) < GRID_TOLERANCE_PX).all(axis=1)
    spans = np.abs(np.diff(corners, axis=0))
    is_along = on_grid[:-1] & on_grid[1:] & (spans.min(axis=1) == 0)
    return np.asarray((spans.max(axis=1) * is_along)[ring[:-1] == ring[1:]])


def _covered(regions: list[Region]) -> shapely.Geometry:
    return shapely.union_all([shapely.Polygon(), *(region.geometry for region in regions)])
