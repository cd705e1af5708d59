"""The user's table of slides: one row a file, with its case, source, scale and split."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables.clinical import parse_name
from lungtmb.tables.names import COLUMN_NAMES
from lungtmb.tables.sheets import read_sheet
from lungtmb.tables.values import is_missing, parse_number

COLUMNS = {
    "slide": ["slide", "slide file", "file", "filename", "path", "slide path"],
    "slide_id": ["slide_id"],
    # A bare `id` beside a file name may well be the slide's.
    "case_id": [name for name in COLUMN_NAMES["case_id"] if name != "id" and "sample" not in name],
    "source": ["source", "cohort"],
    "mpp": ["mpp", "microns per pixel", "um per px"],
    "split": ["split"],
    "exclude": ["exclude", "excluded", "exclusion", "exclusion reason", "reason for exclusion"],
}
PLAIN_NAME = re.compile(r"\w[\w .-]*")
NOT_EXCLUDED = {"no", "n", "false", "0"}
SIDES = {
    **dict.fromkeys(["development", "train", "training", "validation", "val"], "development"),
    **dict.fromkeys(["held_out", "test", "testing"], "held_out"),
}


@dataclass(frozen=True)
class Entry:
    """What the list says of one slide. None means that it is silent."""

    place: str
    slide: str
    slide_id: str | None = None
    case_id: str | None = None
    source: str | None = None
    mpp: float | None = None
    split: str | None = None
    exclude: bool = False


def read_slide_list(path: Path) -> list[Entry]:
    sheet = read_sheet(path, COLUMNS, key="slide")

    def entry(row: int) -> Entry:
        place = f"{path.name}, row {row}"

        def cell(field: str) -> tuple[str, Any]:
            try:
                return field, PARSERS[field](sheet.loc[row, field])
            except ValueError as error:
                raise InputError(f"{place}: {field} {sheet.loc[row, field]!r}: {error}") from error

        given = [field for field in sheet if not is_missing(sheet.loc[row, field])]
        if "slide" not in given:
            raise InputError(f"{place}: names no slide file")
        return Entry(place, **dict(each_or_all_faults(cell, given)))

    return each_or_all_faults(entry, sheet.index)


def listed_file(slide_list: Path, entry: Entry) -> Path:
    """Without a folder of slides, a relative path starts where the list really lies."""
    return (slide_list.resolve() if slide_list.is_symlink() else slide_list).parent / entry.slide


def _plain_name(text: str) -> str:
    if not PLAIN_NAME.fullmatch(text):  # it will name an output file
        raise ValueError("may hold only letters, digits, spaces and .-_")
    return text


def _side(text: str) -> str:
    if side := SIDES.get(re.sub(r"[ -]", "_", text.lower())):
        return side
    raise ValueError("expected development or held_out (train or test will do)")


PARSERS: dict[str, Callable[[str], Any]] = {
    "slide": lambda text: text.replace("\\", "/"),
    "slide_id": _plain_name,
    "case_id": parse_name,
    "source": _plain_name,
    "mpp": parse_number,
    "split": _side,
    "exclude": lambda text: text.lower() not in NOT_EXCLUDED,
}
