"""From the rows of a stage's table to tiles and labels in the work store."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lungtmb.slides.labels import AnnotationFile, Labels, label_cells
from lungtmb.slides.reader import SlideFile
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.slides.tiles import TiledSlide, tile_slide


@dataclass(frozen=True)
class AnnotatedSlide:
    case_id: str
    source: str
    file: SlideFile
    raters: list[Labels]


def slide_file(row: Any, inputs: Path) -> SlideFile:
    return SlideFile(inputs / row.path, row.md5, float(row.mpp))


def tiled_slides(rows: pd.DataFrame, inputs: Path, settings: TileSettings) -> list[TiledSlide]:
    return [tile_slide(slide_file(row, inputs), settings) for row in rows.itertuples()]


def rater_labels(row: Any, inputs: Path, classes: ClassSettings) -> Labels:
    annotation = AnnotationFile(inputs / row.annotation_path, row.annotation_md5)
    return label_cells(slide_file(row, inputs), annotation, classes)


def annotated_slides(
    rows: pd.DataFrame, inputs: Path, classes: ClassSettings
) -> Iterator[AnnotatedSlide]:
    """`rows` has one row for each slide and rater."""
    for _, group in rows.groupby("slide_id"):
        first, *_ = raters = list(group.itertuples())
        labels = [rater_labels(row, inputs, classes) for row in raters]
        yield AnnotatedSlide(first.case_id, first.source, slide_file(first, inputs), labels)
