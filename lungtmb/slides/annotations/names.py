"""What names say: the spelling of a class, and the slide and class in a file's name."""

import re
from collections.abc import Collection
from pathlib import PurePath

from lungtmb.pipeline.names import safe_name
from lungtmb.slides.settings import ClassSettings, plain_spelling

UNLABELLED = -1
DERIVED_MARK = ":"  # between a class of QuPath's and one derived from it, as in `Tumor: Solid`
MAP_MARK = ".patterns"  # after the slide's name, in the maps that `predict` exports
IMAGE_SUFFIXES = {".png", ".tif", ".tiff"}
TCGA_SLIDE_BARCODE = re.compile(r"TCGA-\w\w-\w{4}-\d\d[A-Z]-\w\w-[A-Z]{2}[A-Z0-9]+")
UNKNOWN_CLASS_REMEDY = "add to classes.names or classes.aliases, where null means to ignore"


def class_indices(classes: ClassSettings) -> dict[str, int]:
    """By `plain_spelling` of each name and alias. An ignored one is `UNLABELLED`."""
    meanings = {name: name for name in classes.names} | classes.aliases
    return {
        plain_spelling(spelling): classes.names.index(name) if name else UNLABELLED
        for spelling, name in meanings.items()
    }


def is_image(path: PurePath) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def slide_names(slide_path: PurePath) -> set[str]:
    """What an annotation file may call a slide, besides its ID. QuPath keeps the suffix."""
    barcode = TCGA_SLIDE_BARCODE.match(slide_path.name)
    stems = {slide_path.stem, slide_path.stem.removesuffix(".ome")}
    maps = {safe_name(stem) + MAP_MARK + end for stem in stems for end in ("", ".ome")}
    return {slide_path.name, *stems, *maps, *([barcode[0]] if barcode else [])}


def mask_readings(path: PurePath) -> list[tuple[str, str]]:
    """Each way to read an image's name as `<slide>_<class>`, the longest slide name first."""
    stem = path.stem if is_image(path) else ""
    return [(stem[:at], stem[at + 1 :]) for at in reversed(range(len(stem))) if stem[at] == "_"]


def mask_class(path: PurePath, names: Collection[str], classes: ClassSettings) -> int | None:
    """The class of a one-class mask of the slide with these `names`, or None for other files."""
    known = class_indices(classes)
    readings = sorted(mask_readings(path), key=lambda reading: reading[0] not in names)
    found = (known.get(plain_spelling(written)) for _, written in readings)
    return None if path.stem in names else next((i for i in found if i is not None), None)
