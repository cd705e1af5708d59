"""Turns one rater's outlines, masks or label image into a class for each cell of a slide."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from lungtmb.errors import InputError
from lungtmb.pipeline.checksums import confirm_unchanged
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations.files import classify, read_outlines
from lungtmb.slides.annotations.label_images import read_label_image, read_mask
from lungtmb.slides.annotations.names import UNLABELLED as UNLABELLED
from lungtmb.slides.annotations.names import is_image, mask_class, slide_names
from lungtmb.slides.annotations.on_glass import glass_fault, stored_tissue
from lungtmb.slides.annotations.outlines import Outlines
from lungtmb.slides.annotations.overlaps import Labels as Labels
from lungtmb.slides.annotations.overlaps import paint_outlines
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.slides.settings import CELL_PX, ClassSettings

MAX_OVERHANG = 0.05  # of the slide's size: a hand may stray over the edge, but not far


@dataclass(frozen=True)
class AnnotationFile:
    path: Path
    md5: str
    mask_class: int | None = None  # for the mask of one class, its index


class FileLabels(NamedTuple):
    labels: Labels
    skipped: Counter[str]


def read_labels(path: Path, slide: Slide, classes: ClassSettings) -> FileLabels:
    """The class at the centre of each cell, or `UNLABELLED`."""
    return _read(path, mask_class(path, slide_names(slide.path), classes), slide, classes)


def stored_labels(
    file: SlideFile, annotation: AnnotationFile, classes: ClassSettings
) -> FileLabels:
    """As `read_labels`, through the work store. Tumour that misses the tissue is refused."""

    def write_labels(folder: Path) -> None:
        slide = Slide(file.path, file.mpp)
        labels, skipped = _read(annotation.path, annotation.mask_class, slide, classes)
        if fault := _glass_fault(labels, file, classes):
            raise InputError(f"{annotation.path.name}: {fault}")
        np.savez_compressed(folder / "labels.npz", labels=labels)
        write_json(folder / "skipped.json", skipped)
        confirm_unchanged(annotation.path, annotation.md5)

    key = (file.md5, file.mpp, annotation.md5, annotation.mask_class, classes)
    folder = cached("labels", key, write_labels)
    with np.load(folder / "labels.npz") as saved:
        return FileLabels(saved["labels"], Counter(read_json(folder / "skipped.json")))


def label_cells(file: SlideFile, annotation: AnnotationFile, classes: ClassSettings) -> Labels:
    return stored_labels(file, annotation, classes).labels


def unanimous(raters: Sequence[Labels]) -> Labels:
    """The class that every rater gave a cell: the reference for testing."""
    return np.where(np.min(raters, axis=0) == np.max(raters, axis=0), raters[0], UNLABELLED)


def uncontested(raters: Sequence[Labels]) -> Labels:
    """The class that someone gave a cell and nobody disputed: the label for training."""
    highest = np.max(raters, axis=0)
    return unanimous([np.where(rater == UNLABELLED, highest, rater) for rater in raters])


def annotated_classes(labels: Sequence[Labels]) -> list[int]:
    """The classes that occur, in order. A model has these and no others."""
    return sorted({int(index) for grid in labels for index in np.unique(grid)} - {UNLABELLED})


def _read(path: Path, mask_index: int | None, slide: Slide, classes: ClassSettings) -> FileLabels:
    if not is_image(path):
        return _from_outlines(path, slide, classes)
    if mask_index is None:
        return FileLabels(read_label_image(path, slide, classes), Counter())
    return FileLabels(read_mask(path, slide, mask_index), Counter())


def _glass_fault(labels: Labels, file: SlideFile, classes: ClassSettings) -> str | None:
    try:
        return glass_fault(labels, stored_tissue(file), classes)
    except InputError:  # the slide is damaged, which the tiles stage reports once
        return None


def placement(outlines: Outlines, slide: Slide) -> tuple[NDArray[np.int_], list[str]]:
    """The slide's corner in the outlines' coordinates, and a fault if they lie off the slide."""
    origin = np.array((0, 0) if outlines.starts_at_bounds else slide.origin)
    size = np.array([slide.file_width, slide.file_height])
    points = shapely.get_coordinates([region.geometry for region in outlines.regions]) - origin
    if (np.abs(points - size / 2) <= size / 2 + MAX_OVERHANG * size.max()).all():
        return origin, []
    return origin, [
        f"outlines lie outside {slide.path.name} ({size[0]} x {size[1]} px); the file belongs "
        "to another slide or scale, so export it from this slide at full resolution"
    ]


def _from_outlines(path: Path, slide: Slide, classes: ClassSettings) -> FileLabels:
    outlines = read_outlines(path)
    indices, areas, skipped, faults = classify(outlines, classes)
    origin, misplaced = placement(outlines, slide)
    faults += misplaced
    if faults:
        raise InputError(*(f"{path.name}: {fault}" for fault in faults))
    in_cells = shapely.transform(areas, lambda xy: (xy - origin) * slide.mpp / CELL_PX)
    return FileLabels(paint_outlines(in_cells, indices, slide.cell_shape), skipped)
