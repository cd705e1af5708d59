"""Gathers the faults of a table's cells, and finds names that differ only in their typing."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from lungtmb.errors import InputError, some_of

ROWS_SHOWN = 3
VALUES_EXPLAINED = 5  # of each column
VALUES_LISTED = 20  # of the rest


class Column(NamedTuple):
    """A column of a file, with the field that it is read as."""

    file: str
    heading: str
    field: str


class Faults:
    """The faults found in cells, grouped so that a repeated one is told once."""

    def __init__(self) -> None:
        self._rows: dict[Column, dict[tuple[str, str], list[int]]] = defaultdict(dict)
        self._in_need_of_meaning: dict[Column, str] = {}

    def add(self, column: Column, row: int, text: str, fault: object) -> None:
        """Notes what is wrong with the text of a cell."""
        self._rows[column].setdefault((text, str(fault)), []).append(row)

    def add_unreadable(self, column: Column, row: int, text: str, fault: object) -> None:
        """Notes a cell whose text is not understood, and that the user could give a meaning."""
        self.add(column, row, text, fault)
        self._in_need_of_meaning.setdefault(column, text)

    def raise_any(self) -> None:
        """Raises `InputError` with all the faults, if there are any."""
        if self._rows:
            raise InputError(*(line for column in self._rows for line in self._lines(column)))

    def _lines(self, column: Column) -> Iterator[str]:
        faults, unreadable = list(self._rows[column].items()), self._in_need_of_meaning.get(column)
        for (text, fault), rows in faults[:VALUES_EXPLAINED]:
            line = (
                f"{column.file}, {rows_in_words(rows)}, column {column.heading}: {text!r}: {fault}"
            )
            if text == unreadable:
                line += (
                    f". Correct it, or say what it means in tables.values.{column.field}, "
                    f"or with --value {column.field}:VALUE=MEANING"
                )
            yield line
        if rest := faults[VALUES_EXPLAINED:]:
            texts = list(dict.fromkeys(repr(text) for (text, _), _ in rest))
            numbers = sorted(number for _, rows in rest for number in rows)
            yield (
                f"{column.file}, {rows_in_words(numbers)}, column {column.heading}: "
                f"also {some_of(texts, VALUES_LISTED)}"
            )


def capped(problems: Iterable[str]) -> list[str]:
    """The first few faults of one kind, and the number of the others."""
    lines = list(problems)
    others = len(lines) - VALUES_EXPLAINED
    return [*lines[:VALUES_EXPLAINED], f"and {others:,} more like these"] if others > 1 else lines


def rows_in_words(numbers: Sequence[int]) -> str:
    """Row numbers for a message, such as "rows 2, 3, 5 and 4 more"."""
    return f"row{'s' if len(numbers) > 1 else ''} {some_of(numbers, ROWS_SHOWN)}"


def composed(name: str) -> str:
    """The name with each accent joined to its letter, which macOS stores apart."""
    return unicodedata.normalize("NFC", name)


def loose_id(case_id: str) -> str:
    """A case ID without what typing or a spreadsheet may change: case, leading zeros and ".0"."""
    return re.sub(r"^0+|\.0$", "", case_id.casefold())


def loose_name(name: str) -> str:
    """A site or source without case or punctuation. A mark between digits stays: 1.1 is not 11."""
    return re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)", "", loose_id(unicodedata.normalize("NFKC", name)))


def lookalikes(
    names: Iterable[str], known: Collection[str], loosely: Callable[[str], str] = loose_id
) -> dict[str, str]:
    """Each unknown name that is a known one, or another of `names`, but for its spelling."""
    spelling = {loosely(name): name for name in sorted(known)}
    return {
        name: first
        for name in names
        if name not in known and (first := spelling.setdefault(loosely(name), name)) != name
    }


def refuse_respelt_cases(file_name: str, cases: Iterable[str], known: Collection[str]) -> None:
    """Raises `InputError` for cases that differ from known ones only in their spelling."""
    if respelt := lookalikes(cases, known).items():
        raise InputError(
            *capped(
                f"{file_name}: case {a!r} looks like {b!r}; spell them alike" for a, b in respelt
            )
        )
