"""A user's own split: the words for its two sides, and a `split` column in the clinical tables."""

import re
from collections.abc import Sequence
from pathlib import Path

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables.names import case_names
from lungtmb.tables.records import case_of_row, is_footer
from lungtmb.tables.sheets import read_sheet
from lungtmb.tables.values import is_missing

HEADINGS = ["split", "train/test"]
SIDES = {
    **dict.fromkeys(["development", "train", "training", "validation", "val"], "development"),
    **dict.fromkeys(["held_out", "test", "testing"], "held_out"),
}


def parse_side(text: str) -> str:
    if side := SIDES.get(re.sub(r"[ -]", "_", text.lower())):
        return side
    raise ValueError("expected development or held_out (train or test will do)")


def read_sides(tables: Sequence[Path], case_column: str | None) -> dict[str, str]:
    """By case. The tables' other columns must have been read without fault."""
    sides: dict[str, str] = {}

    def add(item: tuple[str, dict[str, str]]) -> None:
        place, row = item
        try:
            case, side = case_of_row(row), parse_side(row["split"])
        except ValueError as error:
            raise InputError(f"{place}: split {row['split']!r}: {error}") from error
        if sides.setdefault(case, side) != side:
            raise InputError(f"{place}: case {case} is on both sides of the split; pick one")

    rows = []
    for path in tables:
        sheet = read_sheet(path, {"case_id": case_names(case_column), "split": HEADINGS}, "case_id")
        rows += [
            (f"{path.name}, row {number}", row)
            for number, row in sheet.to_dict("index").items()
            if not is_missing(row.get("split", "")) and not is_footer(row)
        ]
    each_or_all_faults(add, rows)
    return sides
