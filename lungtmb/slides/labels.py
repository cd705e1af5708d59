"""Turns one rater's outlines or label image into a class for each cell of a slide."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageColor

from lungtmb.errors import InputError
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations import read_annotations
from lungtmb.slides.reader import UNREADABLE, Slide, SlideFile
from lungtmb.slides.settings import CELL_PX, ClassSettings

Labels = NDArray[np.int8]  # indices into `classes.names`

UNLABELLED = -1
MAX_OVERHANG = 0.05  # of the slide's size: a hand may stray over the edge, but not far
ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True)
class AnnotationFile:
    path: Path
    md5: str


def label_cells(file: SlideFile, annotation: AnnotationFile, classes: ClassSettings) -> Labels:
    """The class at the centre of each cell, or `UNLABELLED`."""

    def write_labels(folder: Path) -> None:
        read = _from_image if annotation.path.suffix.lower() == ".png" else _from_outlines
        labels = read(annotation.path, Slide(file.path, file.mpp), classes)
        np.savez_compressed(folder / "labels.npz", labels=labels)

    folder = cached("labels", (file.md5, file.mpp, annotation.md5, classes), write_labels)
    with np.load(folder / "labels.npz") as saved:
        return np.asarray(saved["labels"])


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


def _cell_centres(slide: Slide) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The y of each row and the x of each column, in the file's pixels."""
    ys, xs = ((np.arange(cells) + 0.5) * CELL_PX / slide.mpp for cells in slide.cell_shape)
    return ys, xs


def _from_outlines(path: Path, slide: Slide, classes: ClassSettings) -> Labels:
    regions = [region for region in read_annotations(path) if region.label is not None]
    indices = _class_indices([str(region.label) for region in regions], path, classes)
    outlines = shapely.STRtree([region.geometry for region in regions])
    frame = shapely.box(0, 0, slide.file_width, slide.file_height)
    frame = frame.buffer(MAX_OVERHANG * max(slide.file_width, slide.file_height))
    if not shapely.covers(frame, outlines.geometries).all():
        raise InputError(
            f"{path.name}: outlines lie outside {slide.path.name}; "
            "the file belongs to another slide or scale"
        )

    ys, xs = _cell_centres(slide)
    labels = np.full(slide.cell_shape, UNLABELLED, np.int8)
    disputed = np.zeros(slide.cell_shape, bool)
    for index, outline in zip(indices, outlines.geometries, strict=True):
        # A region wholly inside another wins; any other overlap is a dispute.
        nested = [i for i in outlines.query(outline, "covers") if indices[i] != index]
        area = outline.difference(shapely.union_all(outlines.geometries[nested]))
        left, top, right, bottom = outline.bounds
        rows, columns = (
            slice(*ys.searchsorted([top, bottom])),
            slice(*xs.searchsorted([left, right])),
        )
        inside = shapely.intersects_xy(area, xs[None, columns], ys[rows, None])
        window = labels[rows, columns]
        disputed[rows, columns] |= inside & (window != UNLABELLED) & (window != index)
        window[inside] = index
    labels[disputed] = UNLABELLED
    return labels


def _class_indices(written: list[str], path: Path, classes: ClassSettings) -> list[int]:
    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).casefold()

    spellings = {name: name for name in classes.names} | classes.aliases
    known = {plain(spelling): classes.names.index(name) for spelling, name in spellings.items()}
    if unknown := sorted({name for name in written if plain(name) not in known}):
        raise InputError(
            f"{path.name}: unknown classes {', '.join(map(repr, unknown))}; "
            "add them to classes.names or classes.aliases"
        )
    return [known[plain(name)] for name in written]


def _from_image(path: Path, slide: Slide, classes: ClassSettings) -> Labels:
    try:
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("RGBA"))
    except UNREADABLE as error:
        raise InputError(f"{path.name}: not a readable label image ({error})") from error
    y_scale, x_scale = pixels.shape[0] / slide.file_height, pixels.shape[1] / slide.file_width
    if abs(x_scale / y_scale - 1) > ASPECT_TOLERANCE:
        raise InputError(f"{path.name}: its aspect ratio is not that of {slide.path.name}")
    ys, xs = _cell_centres(slide)
    sampled = pixels[np.ix_((ys * y_scale).astype(int), (xs * x_scale).astype(int))]
    labels = np.full(slide.cell_shape, UNLABELLED, np.int8)
    for name, color in classes.colors.items():
        painted = (sampled[..., :3] == ImageColor.getrgb(color)).all(axis=-1)
        labels[painted & (sampled[..., 3] > 0)] = classes.names.index(name)
    return labels
