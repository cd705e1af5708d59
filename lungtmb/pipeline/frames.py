"""The CSV tables that stages hand to each other."""

from pathlib import Path

import pandas as pd

from lungtmb.pipeline.files import replacing

# Read as text, so that case `007` and site `NA` survive.
TEXT_COLUMNS = [
    "case_id",
    "slide_id",
    "site",
    "source",
    "rater",
    "group",
    "path",
    "place",
    "md5",
    "annotation_path",
    "annotation_md5",
    "classes",
    "split",
    "excluded",
    "unscored",
]


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    """Writes a table as CSV without its index, whole or not at all."""
    with replacing(path) as scratch:
        frame.to_csv(scratch, index=False)


def read_frame(path: Path) -> pd.DataFrame:
    """A table that `write_frame` wrote. Only an empty cell is a missing value."""
    return pd.read_csv(
        path,
        dtype=dict.fromkeys(TEXT_COLUMNS, "str"),
        keep_default_na=False,
        na_values=[""],
    )
