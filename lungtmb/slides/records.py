"""From the rows of a stage's table to tiles and labels in the work store."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lungtmb.slides.annotation_names import mask_class, slide_names
from lungtmb.slides.labels import AnnotationFile, Labels, label_cells
from lungtmb.slides.overlaps import combine_files
from lungtmb.slides.reader import SlideFile
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.slides.tiles import TiledSlide, tile_slide


@dataclass(frozen=True)
class AnnotatedSlide:
    slide_id: str
    case_id: str
    source: str
    file: SlideFile
    raters: list[Labels]


def slide_file(row: Any, inputs: Path) -> SlideFile:
    return SlideFile(inputs / row.path, row.md5, float(row.mpp))


def tiled_slides(rows: pd.DataFrame, inputs: Path, settings: TileSettings) -> list[TiledSlide]:
    return [tile_slide(slide_file(row, inputs), settings) for row in rows.itertuples()]


def annotation_file(row: Any, inputs: Path, classes: ClassSettings) -> AnnotationFile:
    path = inputs / row.annotation_path
    names = {row.slide_id, *slide_names(Path(row.path))}
    return AnnotationFile(path, row.annotation_md5, mask_class(path, names, classes))


def rater_labels(row: Any, inputs: Path, classes: ClassSettings) -> Labels:
    """The labels in one file, which may be only part of what its rater gave the slide."""
    return label_cells(slide_file(row, inputs), annotation_file(row, inputs, classes), classes)


def annotated_slides(
    rows: pd.DataFrame, inputs: Path, classes: ClassSettings
) -> Iterator[AnnotatedSlide]:
    """`rows` has one row a file. Each rater's files for a slide become one grid."""
    for _, of_slide in rows.groupby("slide_id"):
        raters = [
            combine_files([rater_labels(row, inputs, classes) for row in files.itertuples()])
            for _, files in of_slide.groupby("rater", sort=False, dropna=False)
        ]
        first = next(of_slide.itertuples())
        yield AnnotatedSlide(
            first.slide_id, first.case_id, first.source, slide_file(first, inputs), raters
        )
