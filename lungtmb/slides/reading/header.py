"""Judges by its header alone whether a file can be the scan of a whole slide.

This is for a public archive's files, whose true scale their user cannot know. It is not for users'
own, which may be small fields on purpose.
"""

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
