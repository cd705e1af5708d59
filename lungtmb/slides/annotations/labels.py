"""Turns raters' outlines, masks and label images into a class for each patch, and joins raters."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely

from lungtmb.errors import InputError
from lungtmb.pipeline.checksums import confirm_unchanged
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations.confirmation import slide_sizes, with_maps_tagged
from lungtmb.slides.annotations.files import classify, read_outlines
from lungtmb.slides.annotations.label_images import read_label_image, read_mask
from lungtmb.slides.annotations.names import UNLABELLED as UNLABELLED
from lungtmb.slides.annotations.names import is_image, mask_class, slide_names
from lungtmb.slides.annotations.outlines import (
    Frame,
    Outlines,
    combine_files,
    paint_outlines,
    patches_under,
)
from lungtmb.slides.annotations.outlines import Labels as Labels
from lungtmb.slides.annotations.xml import glass_frame
from lungtmb.slides.reading.reader import Slide, SlideFile, slide_file
from lungtmb.slides.settings import PATCH_PX, ClassSettings
from lungtmb.slides.tissue.masks import Mask
from lungtmb.slides.tissue.survey import in_sight_of

if TYPE_CHECKING:
    import pandas as pd

MAX_OVERHANG = 0.05  # of the slide's size: a hand may stray over the edge, but not far
MAX_GLASS_SHARE = 0.5


@dataclass(frozen=True)
class AnnotationFile:
    """An annotation file as the inventory knows it."""

    path: Path
    md5: str
    mask_class: int | None = None  # for the mask of one class, its index


class Layers(NamedTuple):
    """One file's labels in two layers, as what a person drew lies over what they only confirmed."""

    drawn: Labels
    confirmed: Labels
    drawn_over: Mask  # also where an ignored class or a dispute leaves `drawn` unlabelled
    skipped: Counter[str]  # how many objects of each kind

    @property
    def labels(self) -> Labels:
        """The labels that the file gives by itself."""
        return rater_labels([self])


@dataclass(frozen=True)
class AnnotatedSlide:
    """A slide with one grid of labels for each of its raters."""

    slide_id: str
    case_id: str
    source: str
    file: SlideFile
    raters: list[Labels]


def read_labels(path: Path, slide: Slide, classes: ClassSettings) -> Layers:
    """One file's class at the centre of each patch, or `UNLABELLED`."""
    return _read(path, mask_class(path, slide_names(slide.path), classes), slide, classes)


def stored_labels(
    file: SlideFile, annotation: AnnotationFile, classes: ClassSettings, store: Path | None = None
) -> Layers:
    """What `read_labels` gives, kept in the work store."""

    def write_labels(folder: Path) -> None:
        slide = Slide(file.path, file.mpp)
        *grids, skipped = _read(annotation.path, annotation.mask_class, slide, classes)
        np.savez_compressed(folder / "labels.npz", *grids)
        write_json(folder / "skipped.json", skipped)
        confirm_unchanged(annotation.path, annotation.md5, store=store)

    key = (file.md5, file.mpp, annotation.md5, annotation.mask_class, classes)
    folder = cached("labels", key, write_labels, store)
    with np.load(folder / "labels.npz") as saved:
        drawn, confirmed, drawn_over = saved.values()
    return Layers(drawn, confirmed, drawn_over, Counter(read_json(folder / "skipped.json")))


def rater_labels(files: Sequence[Layers]) -> Labels:
    """One rater's labels from all their files for a slide."""
    drawn_over = np.any([file.drawn_over for file in files], axis=0)
    drawn = combine_files([file.drawn for file in files])
    return np.where(drawn_over, drawn, combine_files([file.confirmed for file in files]))


def label_patches(file: SlideFile, annotation: AnnotationFile, classes: ClassSettings) -> Labels:
    """The class of each patch by one annotation file, kept in the work store."""
    return stored_labels(file, annotation, classes).labels


def unanimous(raters: Sequence[Labels]) -> Labels:
    """The class that every rater gave a patch: the reference for testing."""
    return np.where(np.min(raters, axis=0) == np.max(raters, axis=0), raters[0], UNLABELLED)


def uncontested(raters: Sequence[Labels]) -> Labels:
    """The class that someone gave a patch and nobody disputed: the label for training."""
    highest = np.max(raters, axis=0)
    return unanimous([np.where(rater == UNLABELLED, highest, rater) for rater in raters])


def annotated_classes(labels: Sequence[Labels]) -> list[int]:
    """The classes that occur, in order. A model has these and no others."""
    return sorted({int(index) for grid in labels for index in np.unique(grid)} - {UNLABELLED})


def placed(outlines: Outlines, slide: Slide) -> Outlines:
    """The outlines in pixels from the corner of the scanned area.

    Raises `InputError` if they are of another slide, in words that do not name their file.
    """
    corner, pixel = np.array(slide.origin if outlines.frame is Frame.CANVAS else (0, 0)), np.ones(2)
    if outlines.frame is Frame.GLASS:
        corner, pixel = glass_frame(slide)
    drawn = [region.geometry for region in outlines.regions]
    areas = shapely.transform(drawn, lambda xy: (xy - corner) / pixel)
    size = np.array([slide.file_width, slide.file_height])
    if others := slide_sizes(outlines.regions) - {(slide.file_width, slide.file_height)}:
        width, height = min(others)
        raise InputError(
            f"it has squares that were suggested for a slide of {width} x {height} px, but "
            f"{slide.path.name} has {size[0]} x {size[1]} px; export each slide's objects under "
            "the name of its own file of squares"
        )
    from_center = np.abs(shapely.get_coordinates(areas) - size / 2)
    if (from_center > size / 2 + MAX_OVERHANG * size.max()).any():
        raise InputError(
            f"outlines lie outside {slide.path.name} ({size[0]} x {size[1]} px); the file belongs "
            "to another slide or scale, so export it from this slide at full resolution"
        )
    regions = [replace(r, geometry=area) for r, area in zip(outlines.regions, areas, strict=True)]
    return Outlines(Frame.SCANNED_AREA, regions, outlines.skipped)


def glass_fault(labels: Labels, tissue: Mask, classes: ClassSettings) -> str | None:
    """What is wrong if most of the labelled tumour lies far from tissue, or None.

    Only tumour counts, since another class may stand for the background.
    """
    tumor = np.isin(labels, [classes.names.index(name) for name in classes.tumor])
    share = int((tumor & ~in_sight_of(tissue)).sum()) / max(int(tumor.sum()), 1)
    if share <= MAX_GLASS_SHARE:
        return None
    return (
        f"{share:.0%} of its tumour lies far from any H&E tissue, as if of another slide or "
        "scale, or an inverted mask; look at it with `lungtmb inspect`, then correct or remove it"
    )


def annotation_file(row: Any, inputs: Path, classes: ClassSettings) -> AnnotationFile:
    """The annotation file of a row that joins the cohort's annotations and slides."""
    path = inputs / row.annotation_path
    names = {row.slide_id, *slide_names(Path(row.path))}
    return AnnotationFile(path, row.annotation_md5, mask_class(path, names, classes))


def annotated_slides(
    rows: "pd.DataFrame", inputs: Path, classes: ClassSettings, store: Path | None = None
) -> Iterator[AnnotatedSlide]:
    """Each slide of `rows`, which has one row a file. A rater's files become one grid."""

    def layers(row: Any) -> Layers:
        annotation = annotation_file(row, inputs, classes)
        return stored_labels(slide_file(row, inputs), annotation, classes, store)

    for _, of_slide in rows.groupby("slide_id"):
        raters = [
            rater_labels([layers(row) for row in files.itertuples()])
            for _, files in of_slide.groupby("rater", sort=False, dropna=False)
        ]
        first = next(of_slide.itertuples())
        yield AnnotatedSlide(
            first.slide_id, first.case_id, first.source, slide_file(first, inputs), raters
        )


def _read(path: Path, mask_index: int | None, slide: Slide, classes: ClassSettings) -> Layers:
    if not is_image(path):
        return _from_outlines(path, slide, classes)
    if mask_index is None:
        drawn = read_label_image(path, slide, classes)
    else:
        drawn = read_mask(path, slide, mask_index)
    return Layers(drawn, np.full_like(drawn, UNLABELLED), drawn != UNLABELLED, Counter())


def _from_outlines(path: Path, slide: Slide, classes: ClassSettings) -> Layers:
    outlines, misplaced = read_outlines(path), list[str]()
    try:
        outlines = placed(outlines, slide)
    except InputError as error:
        misplaced += error.problems
    outlines = replace(outlines, regions=with_maps_tagged(outlines.regions, PATCH_PX / slide.mpp))
    indices, areas, suggested, skipped, faults = classify(outlines, classes)
    if faults or misplaced:
        raise InputError(*(f"{path.name}: {fault}" for fault in faults + misplaced))
    in_patches = shapely.transform(areas, lambda xy: xy * slide.mpp / PATCH_PX)
    by_model, shape = np.array(suggested, bool), slide.patch_shape
    drawn, confirmed = (
        paint_outlines(in_patches[layer], np.array(indices, int)[layer].tolist(), shape)
        for layer in (~by_model, by_model)
    )
    return Layers(drawn, confirmed, patches_under(in_patches[~by_model], shape), skipped)
