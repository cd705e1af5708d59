"""Judges by its header alone whether a file can be the scan of a whole slide.

This is for a public archive's files, whose true scale their user cannot know. It is not for users'
own, which may be small fields on purpose.
"""

import re
from contextlib import suppress
from pathlib import Path

from lungtmb.errors import InputError
from lungtmb.slides.reading.opening import COARSEST_MPP, open_file
from lungtmb.slides.reading.reader import Slide

# These reach Git, so they are fixed words that name no slide.
NO_SCALE = "no scale in the file"
IMPOSSIBLE_SCALE = "an impossible scale in the file"
TOO_COARSE = "a scale too coarse for 1 µm/px"
TOO_FEW_PIXELS = "too few pixels for a whole slide"
HEADER_FAULTS = (NO_SCALE, IMPOSSIBLE_SCALE, TOO_COARSE, TOO_FEW_PIXELS)

# A section with its margin of glass is longer. At 20x, 2,500 px would span 1.25 mm, so such a file
# is an overview that kept its scanner's scale, or a single field.
SHORTEST_SCAN_UM = 2000

GDC_SLIDE_NAME = re.compile(  # <barcode>.<UUID>.svs
    r"TCGA-[A-Z0-9-]+\.[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}\.svs", re.IGNORECASE
)


def header_fault(path: Path) -> str | None:
    """One of `HEADER_FAULTS`, or None for a usable scan. Raises `InputError` if it is damaged."""
    with open_file(path) as file:
        stated_mpp = float(file.properties.get("openslide.mpp-x", 0))
    if not stated_mpp > 0:
        return NO_SCALE
    if stated_mpp > COARSEST_MPP:
        return TOO_COARSE
    try:
        slide = Slide(path)
    except InputError:  # the file opens, so the fault is its scale, or the size that this gives
        return IMPOSSIBLE_SCALE
    return TOO_FEW_PIXELS if max(slide.width, slide.height) < SHORTEST_SCAN_UM else None


def gdc_header_fault(file: Path, given_mpp: float | None) -> str | None:
    """Why a study would exclude this slide by its header, where there is no manifest to ask.

    A file with the GDC's own name is taken for the GDC's. A scale that the user gives wins.
    """
    if given_mpp is None and GDC_SLIDE_NAME.fullmatch(file.name):
        with suppress(InputError):  # whoever opens the slide reports damage
            return header_fault(file)
    return None


def open_given_slide(file: Path, given_mpp: float | None) -> Slide:
    """A slide that the user names. Raises `InputError`, also for one that a study would exclude."""
    if fault := gdc_header_fault(file, given_mpp):
        raise InputError(
            f"{file.name}: is not a usable scan ({fault}), as is true of a few of TCGA's files; "
            "use another diagnostic slide of this case, if it has one"
        )
    return Slide(file, given_mpp)
