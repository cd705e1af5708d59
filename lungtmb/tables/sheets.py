"""Finds the header of a table, and the columns that hold the fields asked for."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from lungtmb.errors import InputError
from lungtmb.tables.faults import rows_in_words
from lungtmb.tables.grids import HEADER_SEARCH_ROWS, Grid, read_grids
from lungtmb.tables.names import TYPE_FIELDS
from lungtmb.tables.settings import AS_WRITTEN, Reading
from lungtmb.tables.values import is_missing, plain, translator

Columns = Mapping[str, Sequence[str]]
Cells = dict[str, str]  # by field

MAX_CELL_CHARACTERS = 2_000

# R writes a space as a dot, and neither "T.stage" nor "Nodal.stage" is the stage.
DOTTED_PREFIX = re.compile(
    r"(?!Clinical\.|(?i:nodal|node|tumou?r|metasta\w+|sample|specimen|slide|biopsy)\.)\w{3,}\."
)
SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|sum|mean|average|median|min(imum)?|max(imum)?|sd|count|n ?= ?\d+)"
    r"( ?\(.*\))?:?",
    re.IGNORECASE,
)
NOTE = re.compile(r"\W*|.*: .*|\S+(\s+\S+){2,}")  # a rule, a label or a sentence
FILE_NAME = re.compile(r".*\w\.[a-z]\w{1,6}", re.IGNORECASE)


@dataclass(eq=False)
class Sheet:
    """One table: a text file or a worksheet. Rows have the numbers that the user sees."""

    name: str  # for messages
    headers: dict[str, str]  # field to heading, as the file spells it
    rows: dict[int, Cells]
    title: str = ""  # of the worksheet
    notes: list[int] = field(default_factory=list)  # rows of totals, comments and footnotes
    unread: dict[str, list[str]] = field(default_factory=dict)  # cells, by the other headings


def read_sheet(
    path: Path,
    columns: Columns,
    key: str,
    reading: Reading = AS_WRITTEN,
    having: Collection[str] = (),
) -> Sheet:
    """The file's one table, with each field of `columns` under the first name that it has.

    The header is the row that names the field `key`. Of several such worksheets, those `having`
    these fields come first. A value to which the user gave a meaning is replaced by that.
    """
    first, *others = read_sheets(path, columns, key, reading, having)
    if others:
        raise InputError(
            f"{first.name} and {others[0].name}: only one of these can be read here. "
            "Name one with --sheet, or in tables.sheet"
        )
    return first


def where_field(heading: str) -> str:
    """The field that holds a column by which rows are selected."""
    return f"where {heading}"


def is_named(heading: str, names: Sequence[str]) -> bool:
    """Whether a heading is one of `names`, ignoring case, spacing and a dotted prefix."""
    return bool(locate([heading], {"": names}))


def locate(header: list[str], columns: Columns) -> dict[str, list[int]]:
    """For each field, every position of its best-ranked name."""
    whole: dict[str, list[int]] = {}
    unprefixed: dict[str, list[int]] = {}
    for position, heading in enumerate(header):
        whole.setdefault(_squash(heading), []).append(position)
        if prefix := DOTTED_PREFIX.match(heading.strip('" ')):
            unprefixed.setdefault(_squash(heading.strip('" ')[prefix.end() :]), []).append(position)
    positions = unprefixed | whole
    best = {
        field: next((name for name in map(_squash, names) if name and name in positions), None)
        for field, names in columns.items()
    }
    return {field: positions[name] for field, name in best.items() if name}


def read_sheets(
    path: Path, known: Columns, key: str, reading: Reading, having: Collection[str] = ()
) -> list[Sheet]:
    """The table in a file, or each worksheet of it that the user named, as `read_sheet` reads."""
    columns = {**known, **{where_field(heading): [heading] for heading in reading.where}}
    columns |= {f: [name, *known[f]] for f, name in reading.headings.items() if f in known}

    def rate(grid: Grid) -> int:
        return max((_fields_named(row, columns, key) for row in grid), default=0)

    def has_all(title: str) -> bool:
        header = grids[title][_header_index(grids[title], columns, key)]
        return set(having) <= locate(header, columns).keys()

    grids = read_grids(path, rate)
    titles = [title for title, grid in grids.items() if rate(grid[:HEADER_SEARCH_ROWS])]
    if not any(any(row) for grid in grids.values() for row in grid):
        raise InputError(f"{path.name}: is empty")
    if not titles:
        name = key if key in columns[key] else columns[key][0]
        raise InputError(f"{path.name}: has no column for {key}. Head it with {name!r}")
    titles = list(filter(has_all, titles)) or titles
    wanted = dict.fromkeys(map(plain, reading.worksheets))
    named = [title for name in wanted for title in titles if plain(title) == name]
    if len(titles) > 1 and not named:
        raise InputError(
            f"{path.name}: worksheets {', '.join(map(repr, titles))} each have a column for "
            f"{key}. Name those that you need with --sheet, or in tables.sheet"
        )
    names = {t: f"{path.name}, worksheet {t}" if len(named) > 1 else path.name for t in titles}
    return [_sheet(names[t], t, grids[t], columns, key, reading) for t in named or titles]


def _sheet(
    name: str, title: str, grid: Grid, columns: Columns, key: str, reading: Reading
) -> Sheet:
    start = _header_index(grid, columns, key)
    header = grid[start]
    places = locate(header, columns)
    first_places = {field: first for field, (first, *_) in places.items()}
    repeats = {_squash(name) for name in (header[first_places[key]], *columns[key])}
    body, notes = {}, []
    for number, row in enumerate(grid[start + 1 :], start + 2):
        row += [""] * (len(header) - len(row))
        if not any(row) or _is_heading(row[first_places[key]], repeats):
            continue
        if _is_note(row, first_places, key):
            notes.append(number)
        else:
            body[number] = row
    conditions = [texts for h, texts in reading.conditions.items() if where_field(h) in places]
    needed = {
        number: row
        for number, row in body.items()
        if len(row) == len(header) or _may_be_selected(row, conditions)
    }
    if problems := list(_faults_of_shape(header, start + 1, needed, places)):
        raise InputError(*(f"{name}, {problem}" for problem in problems))

    rows = {n: {f: row[place] for f, place in first_places.items()} for n, row in body.items()}
    for each in places:
        if meanings := reading.meanings.get("sample_type" if each in TYPE_FIELDS else each):
            translate = translator(meanings)
            for cells in rows.values():
                cells[each] = translate(cells[each])
    headers = {field: header[place] for field, place in first_places.items()}
    unread = {
        heading: [row[place] for row in body.values()]
        for place, heading in enumerate(header)
        if heading and heading not in headers.values()
    }
    return Sheet(name, headers, rows, title, notes, unread)


def _may_be_selected(row: list[str], conditions: list[list[str]]) -> bool:
    """Whether the values are anywhere in the row, whose cells a stray delimiter may have moved."""

    def letters(*cells: str) -> str:
        return re.sub(r"\W", "", "".join(map(plain, cells)))

    return all(any(letters(text) in letters(*row) for text in texts) for texts in conditions)


def _faults_of_shape(
    header: list[str], header_row: int, body: dict[int, list[str]], places: dict[str, list[int]]
) -> Iterator[str]:
    if wide := [number for number, row in body.items() if any(row[len(header) :])]:
        yield (
            f"{rows_in_words(wide)}: has more cells than the header. "
            "Put quotation marks around any value that holds the delimiter"
        )
    for first, *others in dict.fromkeys(map(tuple, places.values())):
        for other in others:
            if any(row[first] != row[other] for row in body.values()):
                yield (
                    f"row {header_row}: columns {first + 1} and {other + 1} are both named "
                    f"{header[first]!r}, and they differ. Rename one"
                )
        if long := [n for n, row in body.items() if len(row[first]) > MAX_CELL_CHARACTERS]:
            yield (
                f"{rows_in_words(long)}, column {header[first]}: "
                f"a cell may hold at most {MAX_CELL_CHARACTERS:,} characters"
            )


def _header_index(grid: Grid, columns: Columns, key: str) -> int:
    """The first of the rows that name most fields. A `#` line is the last resort."""

    def merit(index: int) -> tuple[bool, int]:
        named = _fields_named(grid[index], columns, key)
        return named > 0 and not grid[index][0].startswith("#"), named

    return max(range(min(len(grid), HEADER_SEARCH_ROWS)), key=merit)


def _fields_named(row: list[str], columns: Columns, key: str) -> int:
    places = locate(row, columns)
    return len(places) if key in places else 0


def _is_note(row: list[str], places: dict[str, int], key: str) -> bool:
    """Whether a row is a comment, a total or a footnote."""
    label, name = next(filter(None, row)), row[places[key]]
    if row[0].startswith("#") and (row[0].startswith("# ") or not any(row[1:])):
        return True
    if SUMMARY.fullmatch(name) or (is_missing(name) and SUMMARY.fullmatch(label)):
        return True
    if any(row[place] not in (label, "") for place in places.values()) or name not in (label, ""):
        return False
    # In a bare list of slides, a name without its suffix may look like a sentence.
    alone = "case_id" in places if name else sum(map(bool, row)) == 1
    return alone and bool(NOTE.fullmatch(label)) and not FILE_NAME.fullmatch(name)


def _is_heading(key_cell: str, key_names: set[str]) -> bool:
    """Biotab files have three header rows, and concatenated files repeat theirs."""
    return key_cell.startswith("CDE_ID:") or _squash(key_cell) in key_names


@lru_cache(maxsize=4096)
def _squash(name: str) -> str:
    signs = re.findall(r"(?<=\w)[+-](?!\w)", name)  # CD8+ is not CD8-
    return re.sub(r"[\W_]", "", name.casefold()) + "".join(signs)
