"""The cells of a text table or a workbook as rows of strings, and IDs as Excel shows them."""

import csv
import io
import re
import struct
import warnings
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import xlrd
import xlrd.compdoc

from lungtmb.errors import InputError
from lungtmb.tables.text import decode, open_bytes

Grid = list[list[str]]

MAX_MEGABYTES = 200
MAX_TEXT_ROWS = 1_000_000
MAX_TEXT_CELLS = 50_000_000
MAX_WORKBOOK_CELLS = 2_000_000
HEADER_SEARCH_ROWS = 100
DELIMITERS = "\t,;|"
XLS_FAULTS = (
    *(xlrd.XLRDError, xlrd.compdoc.CompDocError, struct.error),
    *(AssertionError, LookupError, OverflowError, ValueError),  # how xlrd meets a damaged file
)
SPANNED_RANGE = re.compile(rb'<(?:mergeCell|hyperlink) [^<>]*?ref="([A-Z]+\d+:[A-Z]+\d+)"')

MOST_DIGITS = 15  # Excel turns any further ones into zeros
# Quoted or escaped text; padding, or a colour; any other character.
FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|([_*].|\[[^$\]][^\]]*\])|(.)')
SHOWN_AS_TYPED = "-+():$ "


def read_grids(path: Path, rate: Callable[[Grid], int]) -> dict[str, Grid]:
    """Each visible worksheet by title, or a text file under the delimiter that rates highest."""
    try:
        _check_size(path, path.stat().st_size)
        if path.suffix.lower() in {".xlsx", ".xlsm"}:
            return _read_workbook(path)
        # Many a laboratory system gives this suffix to text.
        if path.suffix.lower() == ".xls" and (kind := xlrd.inspect_format(path)):
            return _read_xls(path) if kind == "xls" else _read_workbook(path)
        return {"": _read_delimited(path, rate)}
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error


def as_shown(text: str) -> str:
    """An ID as the sheet shows it, such as P007 for 7. Raises ValueError if that is uncertain."""
    if not isinstance(text, _Formatted):
        return text
    if not isinstance(text.value, int | float):
        change = "made this name a date or a time"
    elif abs(text.value) >= 10**MOST_DIGITS:
        change = f"kept only {MOST_DIGITS} digits of this name"
    elif text.value < 0 or not (shown := _formatted(text.value, text.number_format)):
        change = f"given this name the number format {text.number_format}"
    else:
        return shown
    raise ValueError(f"a spreadsheet has {change}: store the column as text, and type it again")


class _Formatted(str):
    """The value of a cell, which the sheet may show in another way."""

    value: object
    number_format: str


def _check_size(path: Path, size: int) -> None:
    if size > MAX_MEGABYTES * 1e6:
        raise InputError(f"{path.name}: a table may hold at most {MAX_MEGABYTES} MB")


def _read_delimited(path: Path, rate: Callable[[Grid], int]) -> Grid:
    with open_bytes(path) as file:
        content = file.read(MAX_MEGABYTES * 10**6 + 1)
    _check_size(path, len(content))
    text = decode(path, content)
    first_lines = text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    rows = text.count("\n") + (not text.endswith("\n"))
    # Short rows get padded, so the widest of those that may be the header counts for each.
    columns = 1 + max(line.count(mark) for line in first_lines for mark in DELIMITERS)
    if rows > MAX_TEXT_ROWS or rows * columns > MAX_TEXT_CELLS:
        raise InputError(
            f"{path.name}: spans {rows:,} rows and {columns:,} columns. A table may have "
            f"at most {MAX_TEXT_ROWS:,} rows and {MAX_TEXT_CELLS:,} cells"
        )

    delimiter = max(DELIMITERS, key=lambda mark: rate([line.split(mark) for line in first_lines]))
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
    from openpyxl import load_workbook  # here, as it loads for longer than most tables do

    try:
        with ZipFile(path) as archive:
            _check_size(path, sum(part.file_size for part in archive.infolist()))
            if _cells_to_load(archive) > MAX_WORKBOOK_CELLS:
                raise InputError(
                    f"{path.name}: holds more than {MAX_WORKBOOK_CELLS:,} cells. Save it as CSV"
                )
        # The warnings are about styles and drop-down lists.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            results = formulas = load_workbook(file)
            visible = [sheet for sheet in formulas.worksheets if sheet.sheet_state == "visible"]
            for sheet in visible:
                _check_span(path, sheet.title, sheet.max_row, sheet.max_column)
            if any(cell.data_type == "f" for sheet in visible for row in sheet for cell in row):
                results = load_workbook(file, data_only=True)
    except (BadZipFile, KeyError, SyntaxError, ValueError, zlib.error) as error:
        raise _unreadable(path) from error
    return {sheet.title: _worksheet_grid(results[sheet.title], sheet) for sheet in visible}


def _cells_to_load(archive: ZipFile) -> int:
    """Counted in the XML, as openpyxl takes minutes over millions, even those of a merged range."""
    from openpyxl.utils import range_boundaries

    cells = 0
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            xml = archive.read(name)
            cells += xml.count(b"</c>")
            for span in SPANNED_RANGE.findall(xml):
                left, top, right, bottom = range_boundaries(span.decode())
                cells += (right - left + 1) * (bottom - top + 1)
    return cells


def _worksheet_grid(results: Any, formulas: Any) -> Grid:
    def text(result: Any, formula: Any) -> str:
        if result.value is None:
            never_calculated = formula.data_type == "f" and result.data_type == "n"
            return str(formula.value) if never_calculated else ""
        if isinstance(result.value, str):
            return _strip(result.value)
        return _cell_text(result.value, result.number_format)

    grid = [
        [text(*cells) for cells in zip(*rows, strict=True)]
        for rows in zip(results.iter_rows(), formulas.iter_rows(), strict=True)
    ]
    merged = results.merged_cells.ranges
    return _filled(grid, ((each.min_row - 1, each.max_row, each.min_col - 1) for each in merged))


def _read_xls(path: Path) -> dict[str, Grid]:
    def text(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[cell.value])
        if isinstance(cell.value, str):
            return _strip(cell.value)
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        if cell.ctype == xlrd.XL_CELL_DATE:
            value = xlrd.xldate_as_datetime(value, book.datemode)
        style = book.format_map[book.xf_list[cell.xf_index].format_key]
        return _cell_text(value, style.format_str or "General")

    try:
        book = xlrd.open_workbook(path, formatting_info=True, logfile=io.StringIO())
        visible = [sheet for sheet in book.sheets() if not sheet.visibility]
        for sheet in visible:
            _check_span(path, sheet.name, sheet.nrows, sheet.ncols)
        return {
            sheet.name: _filled(
                [list(map(text, row)) for row in sheet.get_rows()],
                (merged[:3] for merged in sheet.merged_cells),
            )
            for sheet in visible
        }
    except XLS_FAULTS as error:
        raise _unreadable(path) from error


def _filled(grid: Grid, merged: Iterable[tuple[int, int, int]]) -> Grid:
    """A cell merged downwards belongs to each row. Each is a top, an end and a column, from 0."""
    for top, end, column in merged:
        for row in grid[top + 1 : end]:
            row[column] = grid[top][column]
    return grid


def _check_span(path: Path, title: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_WORKBOOK_CELLS:
        from openpyxl.utils import get_column_letter

        raise InputError(
            f"{path.name}: worksheet {title!r} spans A1:{get_column_letter(columns)}{rows}, "
            f"more than {MAX_WORKBOOK_CELLS:,} cells. Save it as CSV"
        )


def _unreadable(path: Path) -> InputError:
    return InputError(
        f"{path.name}: is not a readable workbook. Save it again as .xlsx, without a password"
    )


def _strip(cell: str) -> str:
    return cell.strip().strip("\u200b\ufeff")


def _cell_text(value: object, number_format: str) -> str:
    """A number, a date or a truth value as text, in full whatever its format hides."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    is_plain = isinstance(value, int | float) and abs(value) < 10**MOST_DIGITS
    if isinstance(value, bool) or (is_plain and number_format.casefold() in {"general", "@"}):
        return str(value)
    text = _Formatted(value)
    text.value, text.number_format = value, number_format
    return text


def _formatted(number: float, number_format: str) -> str | None:
    """None for a format that rounds the number, or does more than put text around its digits."""
    shown: list[str] = []
    whole: list[int] = []  # the places in `shown` of the digits before the point
    decimals: list[int] | None = None
    for quoted, escaped, _, mark in FORMAT_PART.findall(number_format.split(";")[0]):
        if mark in {"0", "#"}:
            (whole if decimals is None else decimals).append(len(shown))
        elif mark == "." and decimals is None:
            decimals = []
        elif mark == "," and whole:  # a thousands mark is no part of a name
            continue
        elif mark not in SHOWN_AS_TYPED:
            return None
        shown.append(quoted or escaped or mark.replace("#", ""))
    digits = f"{number:.{len(decimals or [])}f}"
    if not whole or float(digits) != number:
        return None
    before, _, after = digits.partition(".")
    for place, digit in zip(decimals or [], after.rstrip("0"), strict=False):
        shown[place] = digit
    for place in reversed(whole):  # the first place takes all the digits that are left
        taken = before if place == whole[0] else before[-1:]
        shown[place], before = taken or shown[place], before[:-1]
    return "".join(shown).strip()
