"""The user's table of slides: one row a file, with its case, source, scale and split."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables import tcga
from lungtmb.tables.clinical import parse_name, parse_side
from lungtmb.tables.names import COLUMN_NAMES
from lungtmb.tables.rows import is_summary
from lungtmb.tables.sheets import read_sheet
from lungtmb.tables.spelling import composed
from lungtmb.tables.values import is_missing, parse_number

COLUMNS = {
    "slide": ["slide", "slide file", "file", "filename", "path", "slide path"],
    "slide_id": ["slide_id"],
    # A bare `id` beside a file name may well be the slide's.
    "case_id": [name for name in COLUMN_NAMES["case_id"] if name != "id" and "sample" not in name],
    "source": ["source", "cohort"],
    "mpp": ["mpp", "microns per pixel", "um per px", "mpp um px"],
    "split": list(COLUMN_NAMES["split"]),
    "exclude": [
        "exclude",
        "excluded",
        "exclusion",
        "exclude reason",
        "exclusion reason",
        "reason for exclusion",
    ],
}
PLAIN_NAME = re.compile(r"\w[\w .-]*")
# Any other word is a reason, even "missing" or "unknown".
NOT_EXCLUDED = re.compile(r"|-+|0([.,]0+)?|no?|none|n/?a|false|keep|included?|ok|nein|falsch|non")
# Passing over such a column would train on a withdrawn slide, or on a test slide.
TOO_IMPORTANT_TO_SKIP = re.compile(r"exclu|includ|split|\btrain|\btest\b|mpp|micron|extern|^set$")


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

    def case_of(self, file: Path) -> str | None:
        """As listed, or else as the file's TCGA barcode says."""
        return tcga.case_of(self.case_id or file.name) or self.case_id


def read_slide_list(path: Path, case_column: str | None = None) -> list[Entry]:
    """`case_column` is the user's own heading for a case ID in their tables."""
    columns = COLUMNS | {"case_id": [*COLUMNS["case_id"], case_column or ""]}
    sheet = read_sheet(path, columns, key="slide")
    if doubtful := [h for h in sheet.attrs["unread"] if TOO_IMPORTANT_TO_SKIP.search(h.lower())]:
        raise InputError(
            f"{path.name}: the heading {doubtful[0]!r} is not understood. "
            f"Rename it to one of {', '.join(COLUMNS)}, or to `note` if it means none of them"
        )
    # Spreadsheets bring no-break spaces.
    sheet = sheet.map(lambda text: composed(text.replace("\N{NO-BREAK SPACE}", " ")))

    def entry(row: int) -> Entry:
        place = f"{path.name}, row {row}"

        def cell(field: str) -> tuple[str, Any]:
            try:
                return field, PARSERS[field](sheet.loc[row, field])
            except ValueError as error:
                raise InputError(f"{place}: {field} {sheet.loc[row, field]!r}: {error}") from error

        given = [
            field for field in sheet if field == "exclude" or not is_missing(sheet.loc[row, field])
        ]
        if "slide" not in given:
            raise InputError(f"{place}: names no slide file")
        return Entry(place, **dict(each_or_all_faults(cell, given)))

    return each_or_all_faults(entry, [n for n in sheet.index if not is_summary(sheet.slide[n])])


def listed_file(slide_list: Path, entry: Entry) -> Path:
    """Without a folder of slides, a relative path starts where the list really lies."""
    return (slide_list.resolve() if slide_list.is_symlink() else slide_list).parent / entry.slide


def _plain_name(text: str) -> str:
    if not PLAIN_NAME.fullmatch(text):  # it will name an output file
        raise ValueError("may hold only letters, digits, spaces and .-_")
    return text


PARSERS: dict[str, Callable[[str], Any]] = {
    "slide": lambda text: text.replace("\\", "/"),
    "slide_id": _plain_name,
    "case_id": parse_name,
    "source": _plain_name,
    "mpp": lambda text: parse_number(text.replace(",", ".")),
    "split": parse_side,
    "exclude": lambda text: not NOT_EXCLUDED.fullmatch(text.lower()),
}
