"""From the rows of a stage's table to labels in the work store."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lungtmb.slides.annotations.labels import AnnotationFile, Labels, label_cells
from lungtmb.slides.annotations.names import mask_class, slide_names
from lungtmb.slides.annotations.overlaps import combine_files
from lungtmb.slides.reading.reader import SlideFile, slide_file
from lungtmb.slides.settings import ClassSettings


@dataclass(frozen=True)
class AnnotatedSlide:
    slide_id: str
    case_id: str
    source: str
    file: SlideFile
    raters: list[Labels]


def annotation_file(row: Any, inputs: Path, classes: ClassSettings) -> AnnotationFile:
    path = inputs / row.annotation_path
    names = {row.slide_id, *slide_names(Path(row.path))}
    return AnnotationFile(path, row.annotation_md5, mask_class(path, names, classes))


def annotated_slides(
    rows: pd.DataFrame, inputs: Path, classes: ClassSettings
) -> Iterator[AnnotatedSlide]:
    """`rows` has one row a file. Each rater's files for a slide become one grid."""

    def labels(row: Any) -> Labels:
        return label_cells(slide_file(row, inputs), annotation_file(row, inputs, classes), classes)

    for _, of_slide in rows.groupby("slide_id"):
        raters = [
            combine_files([labels(row) for row in files.itertuples()])
            for _, files in of_slide.groupby("rater", sort=False, dropna=False)
        ]
        first = next(of_slide.itertuples())
        yield AnnotatedSlide(
            first.slide_id, first.case_id, first.source, slide_file(first, inputs), raters
        )
