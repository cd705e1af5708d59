"""The cells of a text table or a workbook, as rows of stripped strings."""

import csv
import io
import re
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl
from openpyxl.utils import range_boundaries

from lungtmb.errors import InputError
from lungtmb.tables.text import open_text

Grid = list[list[str]]

MAX_MEGABYTES = 200
MAX_TEXT_ROWS = 1_000_000
MAX_TEXT_CELLS = 50_000_000
MAX_WORKBOOK_CELLS = 2_000_000
HEADER_SEARCH_ROWS = 100
_DELIMITERS = "\t,;|"
_SPANNED_RANGE = re.compile(rb'<(?:mergeCell|hyperlink) [^<>]*?ref="([A-Z]+\d+:[A-Z]+\d+)"')


def read_grids(path: Path, rate: Callable[[Grid], int]) -> dict[str, Grid]:
    """Each visible worksheet by title, or a text file under the delimiter that rates highest."""
    try:
        _check_size(path, path.stat().st_size)
        if path.suffix.lower() in {".xlsx", ".xlsm"}:
            return _read_workbook(path)
        return {"": _read_delimited(path, rate)}
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_MEGABYTES * 1e6:
        raise InputError(f"{path.name}: a table may hold at most {MAX_MEGABYTES} MB")


def _read_delimited(path: Path, rate: Callable[[Grid], int]) -> Grid:
    with open_text(path) as file:
        text = file.read(MAX_MEGABYTES * 10**6 + 1)
    _check_size(path, len(text))
    first_lines = text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    rows = text.count("\n") + (not text.endswith("\n"))
    # Short rows get padded, so the widest of those that may be the header counts for each.
    columns = 1 + max(line.count(mark) for line in first_lines for mark in _DELIMITERS)
    if rows > MAX_TEXT_ROWS or rows * columns > MAX_TEXT_CELLS:
        raise InputError(
            f"{path.name}: spans {rows:,} rows and {columns:,} columns. A table may have "
            f"at most {MAX_TEXT_ROWS:,} rows and {MAX_TEXT_CELLS:,} cells"
        )

    delimiter = max(_DELIMITERS, key=lambda mark: rate([line.split(mark) for line in first_lines]))
    # Strict, or a stray quote would swallow the rows after it.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    grid: Grid = []
    try:
        for row in reader:
            grid.append([_strip(cell) for cell in row])
    except csv.Error as error:
        raise InputError(
            f"{path.name}, row {len(grid) + 1}: check the quotation marks ({error})"
        ) from error
    return grid


def _read_workbook(path: Path) -> dict[str, Grid]:
    try:
        with ZipFile(path) as archive:
            _check_size(path, sum(part.file_size for part in archive.infolist()))
            if _cells_to_load(archive) > MAX_WORKBOOK_CELLS:
                raise InputError(
                    f"{path.name}: holds more than {MAX_WORKBOOK_CELLS:,} cells. Save it as CSV"
                )
        with warnings.catch_warnings(action="ignore"):  # about styles and drop-down lists
            results = openpyxl.load_workbook(path, data_only=True)
            formulas = openpyxl.load_workbook(path)
    except (BadZipFile, KeyError, SyntaxError, ValueError, zlib.error) as error:
        raise InputError(
            f"{path.name}: is not a readable workbook. Save it again as .xlsx, without a password"
        ) from error
    visible = [sheet for sheet in results.worksheets if sheet.sheet_state == "visible"]
    for sheet in visible:
        if sheet.max_row * sheet.max_column > MAX_WORKBOOK_CELLS:
            raise InputError(
                f"{path.name}: worksheet {sheet.title!r} spans {sheet.dimensions}, more than "
                f"{MAX_WORKBOOK_CELLS:,} cells. Save it as CSV"
            )
    return {sheet.title: _worksheet_grid(sheet, formulas[sheet.title]) for sheet in visible}


def _cells_to_load(archive: ZipFile) -> int:
    """Counted in the XML, as openpyxl takes minutes over millions, even those of a merged range."""
    cells = 0
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            xml = archive.read(name)
            cells += xml.count(b"</c>")
            for span in _SPANNED_RANGE.findall(xml):
                left, top, right, bottom = range_boundaries(span.decode())
                cells += (right - left + 1) * (bottom - top + 1)
    return cells


def _worksheet_grid(results: Any, formulas: Any) -> Grid:
    grid = [
        [_cell_text(*cells) for cells in zip(*rows, strict=True)]
        for rows in zip(results.iter_rows(), formulas.iter_rows(), strict=True)
    ]
    for merged in results.merged_cells.ranges:  # a cell merged downwards belongs to each row
        for row in grid[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
    return grid


def _cell_text(result: Any, formula: Any) -> str:
    if result.value is None:
        never_calculated = formula.data_type == "f" and result.data_type == "n"
        return str(formula.value) if never_calculated else ""
    if isinstance(result.value, int) and re.fullmatch("00+", result.number_format):
        return str(result.value).zfill(len(result.number_format))  # an ID's leading zeros
    return _strip(str(result.value))


def _strip(cell: str) -> str:
    return cell.strip().strip("\u200b\ufeff")
