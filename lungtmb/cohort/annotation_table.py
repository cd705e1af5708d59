"""Matches annotation files to slides and raters: `[<rater>/]<slide ID>.<suffix>`."""

from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from lungtmb.cohort.inventory import Digests
from lungtmb.errors import InputError
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.slides.labels import annotated_classes
from lungtmb.slides.records import rater_labels
from lungtmb.slides.settings import ClassSettings

COLUMNS = ["slide_id", "rater", "annotation_path", "annotation_md5"]


def read_annotation_files(
    root: Path, digests: Digests, slides: pd.DataFrame, classes: ClassSettings
) -> pd.DataFrame:
    """One row a file of a slide in use, with the classes that it labels, space-separated."""
    # QuPath names an export after the image, suffix and all.
    slide_ids = {PurePosixPath(s.path).name: s.slide_id for s in slides.itertuples()}
    slide_ids |= {slide_id: slide_id for slide_id in slides.slide_id}
    paths = [PurePosixPath(path) for path in digests]
    if strays := [path for path in paths if path.stem not in slide_ids]:
        raise InputError(*(f"{path}: no slide has the ID {path.stem!r}" for path in strays))
    rows = [(slide_ids[p.stem], p.parent.name, str(p), digests[str(p)]) for p in paths]
    in_use = slides[slides.excluded.isna()].drop_duplicates("slide_id")
    table = pd.DataFrame(rows, columns=COLUMNS).merge(in_use, on="slide_id")

    def classes_in(row: Any) -> str:
        found = annotated_classes([rater_labels(row, root, classes)])
        if not found:
            raise InputError(
                f"{row.annotation_path}: labels no cell; "
                "give its outlines a class, or name its colours in classes.colors"
            )
        return " ".join(classes.names[index] for index in found)

    labelled = map_with_progress(classes_in, list(table.itertuples()), "Annotations")
    return table[COLUMNS].assign(classes=labelled)
