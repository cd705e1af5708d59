"""The cells of a text table or a workbook, as rows of stripped strings."""

import csv
import io
import re
import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl

from lungtmb.errors import InputError

Grid = list[list[str]]

MAX_MEGABYTES = 200
MAX_WORKSHEET_CELLS = 2_000_000
HEADER_SEARCH_ROWS = 100
_DELIMITERS = "\t,;|"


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
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f'{path.name}: is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx'
        ) from error

    def rate_delimiter(delimiter: str) -> int:
        lines = islice(io.StringIO(text), HEADER_SEARCH_ROWS)
        return rate([line.split(delimiter) for line in lines])

    delimiter = max(_DELIMITERS, key=rate_delimiter)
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
        with warnings.catch_warnings(action="ignore"):  # about styles and drop-down lists
            results = openpyxl.load_workbook(path, data_only=True)
            formulas = openpyxl.load_workbook(path)
    except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path.name}: is not a readable workbook. Save it again as .xlsx, without a password"
        ) from error
    visible = [sheet for sheet in results.worksheets if sheet.sheet_state == "visible"]
    for sheet in visible:
        if sheet.max_row * sheet.max_column > MAX_WORKSHEET_CELLS:
            raise InputError(
                f"{path.name}: worksheet {sheet.title!r} spans {sheet.dimensions}, more than "
                f"{MAX_WORKSHEET_CELLS:,} cells. Save it as CSV"
            )
    return {sheet.title: _worksheet_grid(sheet, formulas[sheet.title]) for sheet in visible}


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
