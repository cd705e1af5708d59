"""Find the header of a table, and the columns that hold the fields asked for."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import pandas as pd

from lungtmb.errors import InputError
from lungtmb.tables.grids import HEADER_SEARCH_ROWS, Grid, read_grids

Columns = Mapping[str, Sequence[str]]

MAX_CELL_CHARACTERS = 2_000

# Three letters or more: R writes "T stage" as "T.stage", which is not the stage.
_DOTTED_PREFIX = re.compile(r"^\w{3,}\.")


def read_sheet(path: Path, columns: Columns, key: str) -> pd.DataFrame:
    """Read the fields of `columns`, each from the first of its names that the file has.

    Cells are stripped strings, and the index is the row number that the user sees. The header
    is the row that names the field `key`. `.attrs["headers"]` maps each field to its heading,
    and `.attrs["unread"]` lists the other headings.
    """
    grid = _find_table(path, columns, key)
    start = _header_index(grid, columns, key)
    header = grid[start]
    places = locate(header, columns)
    body = {
        number: row + [""] * (len(header) - len(row))
        for number, row in enumerate(grid[start + 1 :], start + 2)
        if any(row) and not _is_comment(row)
    }
    repeats = {_squash(name) for name in (header[places[key][0]], *columns[key])}
    body = {n: row for n, row in body.items() if not _is_heading(row[places[key][0]], repeats)}

    problems = [
        f"{path.name}, row {number}: has more cells than the header. "
        "Put quotation marks around any value that holds the delimiter"
        for number, row in body.items()
        if any(row[len(header) :])
    ]
    problems += [
        f"{path.name}, row {start + 1}: columns {first + 1} and {other + 1} are both named "
        f"{header[first]!r}, and they differ. Rename one"
        for first, *others in places.values()
        for other in others
        if any(row[first] != row[other] for row in body.values())
    ]
    problems += [
        f"{path.name}, row {number}, column {header[first]}: "
        f"a cell may hold at most {MAX_CELL_CHARACTERS:,} characters"
        for first, *_ in places.values()
        for number, row in body.items()
        if len(row[first]) > MAX_CELL_CHARACTERS
    ]
    if problems:
        raise InputError(*problems)

    cells = {field: [row[first] for row in body.values()] for field, (first, *_) in places.items()}
    sheet = pd.DataFrame(cells, index=pd.Index(list(body), dtype="int64", name="row"), dtype=str)
    sheet.attrs["headers"] = {field: header[first] for field, (first, *_) in places.items()}
    read = {"", *sheet.attrs["headers"].values()}
    sheet.attrs["unread"] = [heading for heading in header if heading not in read]
    return sheet


def is_named(heading: str, names: Sequence[str]) -> bool:
    """Whether a heading is one of `names`, ignoring case, spacing and a dotted prefix."""
    return bool(locate([heading], {"": names}))


def _find_table(path: Path, columns: Columns, key: str) -> Grid:
    def rate(grid: Grid) -> int:
        return max((_fields_named(row, columns, key) for row in grid), default=0)

    grids = read_grids(path, rate)
    titles = [title for title, grid in grids.items() if rate(grid[:HEADER_SEARCH_ROWS])]
    if not any(any(row) for grid in grids.values() for row in grid):
        raise InputError(f"{path.name}: is empty")
    if not titles:
        name = key if key in columns[key] else columns[key][0]
        raise InputError(f"{path.name}: has no column for {key}. Head it with {name!r}")
    if len(titles) > 1:
        raise InputError(
            f"{path.name}: worksheets {', '.join(map(repr, titles))} each have a column for "
            f"{key}. Save each one that you need as a file of its own"
        )
    return grids[titles[0]]


def _header_index(grid: Grid, columns: Columns, key: str) -> int:
    """The first of the rows that name most fields. A `#` line is the last resort."""

    def merit(index: int) -> tuple[bool, int]:
        named = _fields_named(grid[index], columns, key)
        return named > 0 and not grid[index][0].startswith("#"), named

    return max(range(min(len(grid), HEADER_SEARCH_ROWS)), key=merit)


def _fields_named(row: list[str], columns: Columns, key: str) -> int:
    places = locate(row, columns)
    return len(places) if key in places else 0


def locate(header: list[str], columns: Columns) -> dict[str, list[int]]:
    """For each field, every position of its best-ranked name."""
    whole: dict[str, list[int]] = {}
    unprefixed: dict[str, list[int]] = {}
    for position, heading in enumerate(header):
        whole.setdefault(_squash(heading), []).append(position)
        if prefix := _DOTTED_PREFIX.match(heading.strip('" ')):
            unprefixed.setdefault(_squash(heading.strip('" ')[prefix.end() :]), []).append(position)
    positions = unprefixed | whole
    best = {
        field: next((name for name in map(_squash, names) if name and name in positions), None)
        for field, names in columns.items()
    }
    return {field: positions[name] for field, name in best.items() if name}


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("# ") or (row[0].startswith("#") and not any(row[1:]))


def _is_heading(key_cell: str, key_names: set[str]) -> bool:
    """Biotab files have three header rows, and concatenated files repeat theirs."""
    return key_cell.startswith("CDE_ID:") or _squash(key_cell) in key_names


@lru_cache(maxsize=4096)
def _squash(name: str) -> str:
    signs = re.findall(r"(?<=\w)[+-](?!\w)", name)  # CD8+ is not CD8-
    return re.sub(r"[\W_]", "", name.casefold()) + "".join(signs)
