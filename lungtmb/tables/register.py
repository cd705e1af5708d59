"""Says whose tissue each row describes, and whether the row is used.

That takes all the tables: one may link samples to patients, another give their types, and a third
have the column to select by.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath
from typing import TypeVar

import pandas as pd

from lungtmb.errors import InputError, some_of
from lungtmb.tables import tcga
from lungtmb.tables.clinical import parse_name
from lungtmb.tables.faults import VALUES_LISTED, Column, Faults, lookalikes
from lungtmb.tables.names import TYPE_FIELDS
from lungtmb.tables.sample_types import (
    PRIMARY,
    USABLE,
    implied_types,
    most_telling,
    other_types_among,
    parse_sample_type,
)
from lungtmb.tables.settings import Reading
from lungtmb.tables.sheets import Cells, Sheet, is_named, where_field
from lungtmb.tables.values import is_missing, plain

NOT_SELECTED = "not selected"
UNLINKED = "sample of no known patient"
NOT_A_CASE = "not among the cases"
NOTE = "total or note"

Value = TypeVar("Value")
WhyNot = Callable[[str], str | None]  # the reason why a case's rows are not needed
Sample = tuple[str | None, str | None]  # a case and its sample, whose name may be unique only there


@dataclass(slots=True)
class Row:
    """A row of a table, with whose tissue it describes and why it is set aside, if so."""

    sheet: Sheet
    number: int
    cells: Cells
    case_id: str | None = None
    sample: str | None = None
    sample_type: str | None = None
    set_aside: str | None = None  # the reason
    fault: tuple[str, ValueError] | None = None  # a field that says who it is, and is unreadable

    def column(self, field: str) -> Column:
        """The column that holds a field, for messages."""
        meant = "sample_type" if field in TYPE_FIELDS else field
        return Column(self.sheet.name, self.sheet.headers[field], meant)

    def gives(self, field: str) -> bool:
        """Whether the row has a value for this field."""
        return not is_missing(self.cells.get(field, ""))

    def read(self, field: str, parse: Callable[[str], Value], faults: Faults) -> Value | None:
        """The value of a cell. If it cannot be read, that is noted and it is None."""
        try:
            return parse(self.cells[field])
        except ValueError as error:
            faults.add_unreadable(self.column(field), self.number, self.cells[field], error)
            return None


class Register:
    """What a cohort's tables say of its patients and samples, and the rows that were set aside.

    `rows` also serves other tables, such as a slide list, which add nothing to what is known.
    """

    def __init__(
        self, sheets: Sequence[Sheet], reading: Reading, why_not: WhyNot = lambda case: None
    ) -> None:
        self.reading, self._why_not = reading, why_not
        self._reasons: dict[tuple[str, int, str | None], str] = {}  # by file, row and case
        self._sheets = sheets
        self._wanted = {
            where_field(heading): set(map(plain, values))
            for heading, values in reading.conditions.items()
        }
        self._own = {sheet: self._identified(sheet) for sheet in sheets}
        rows = [row for each in self._own.values() for row in each]
        if sheets and (problems := list(self._faults_of_selection(sheets))):
            raise InputError(*problems)

        self._dropped_cases, self._dropped_samples = self._unselected(rows)
        sampled = [((row.case_id, row.sample), row.sample_type) for row in rows if row.sample]
        # For the rows that give a sample no type. Of its slides, some may be of normal tissue.
        self._types: dict[Sample, str | None] = {
            sample: told for sample, told in sampled if told not in USABLE
        }
        self._types |= {sample: told for sample, told in sampled if told == PRIMARY}
        for row in rows:
            self._judge(row)
        self.cases = {row.case_id for row in rows if row.case_id}
        self.without_primary = _without_primary(self._own.values())

    def rows(self, sheet: Sheet, faults: Faults, needs_case: bool = True) -> list[Row]:
        """Every row of a table. Only those that are selected and needed can add to `faults`."""
        rows = self._own.get(sheet) or [self._judge(row) for row in self._identified(sheet)]
        self._reasons |= {(sheet.name, number, None): NOTE for number in sheet.notes}
        for row in rows:
            if row.set_aside:
                self.put_aside(row, row.set_aside)
            elif row.fault:
                field, error = row.fault
                add = faults.add_unreadable if field in TYPE_FIELDS else faults.add
                add(row.column(field), row.number, row.cells[field], error)
            elif needs_case and not row.case_id:
                fault = "every row needs a case ID"
                faults.add(row.column("case_id"), row.number, row.cells["case_id"], fault)
        _note_unread_types(sheet, rows, faults)
        return rows

    def put_aside(self, row: Row, reason: str) -> None:
        """Notes that a row is not used, and why."""
        row.set_aside = reason
        self._reasons[row.sheet.name, row.number, row.case_id] = reason

    def set_aside(self) -> pd.DataFrame:
        """The rows that are not used, of all the tables that `rows` has given."""
        rows = [(*place, reason) for place, reason in self._reasons.items()]
        frame = pd.DataFrame(rows, columns=["file", "row", "case_id", "reason"])
        return frame.sort_values(["file", "row"], ignore_index=True)

    def is_selected(self, case_id: str | None) -> bool:
        """Whether a case meets the user's conditions on rows."""
        return case_id not in self._dropped_cases

    def is_needed(self, case_id: str) -> bool:
        """Whether a case is selected, and has no other reason to be left unread."""
        return self.is_selected(case_id) and not self._why_not(case_id)

    def why_not_slide(self, case_id: str | None, sample_type: str | None) -> str | None:
        """Why the tables rule out a slide, of which its own row or name gives `sample_type`."""
        if not self.is_selected(case_id):
            return NOT_SELECTED
        return None if sample_type == PRIMARY else self.without_primary.get(case_id or "")

    @cached_property
    def _owners(self) -> dict[str, set[str]]:
        """The cases that each sample is given to, by the tables that name both."""
        owners: dict[str, set[str]] = {}
        linking = [s for s in self._sheets if "sample" in s.headers and not _is_keyed_by_sample(s)]
        for cells in (cells for sheet in linking for cells in sheet.rows.values()):
            name, sample = cells.get("case_id", ""), _sample_named(cells["sample"])
            if sample and not is_missing(name):
                with suppress(ValueError):  # `rows` reports it
                    case_id = _case_named(name)
                    owners.setdefault(sample, set()).add(case_id)
        return owners

    @cached_property
    def _patients(self) -> set[str]:
        return set().union(*self._owners.values())

    def _identified(self, sheet: Sheet) -> list[Row]:
        """The rows with their cases, samples and types, as far as each row itself tells."""
        by_sample = _is_keyed_by_sample(sheet)
        if "sample" not in sheet.headers and is_named(sheet.headers.get("case_id", ""), ["id"]):
            names = {cells["case_id"] for cells in sheet.rows.values()}
            by_sample = names.isdisjoint(self._patients) and not names.isdisjoint(self._owners)
        rows = [Row(sheet, number, cells) for number, cells in sheet.rows.items()]
        type_fields = [field for field in TYPE_FIELDS if field in sheet.headers]
        for row in rows:
            field = "case_id" if "case_id" in row.cells else "sample"
            try:
                self._name(row, by_sample)
                types = []
                for field in type_fields:
                    types.append(parse_sample_type(row.cells[field]))
                row.sample_type = most_telling([*types, *implied_types(row.cells)])
            except ValueError as error:
                row.fault = field, error
        if by_sample and self._owners:
            self._set_aside_unlinked(rows)
        return rows

    def _name(self, row: Row, by_sample: bool) -> None:
        """Gives a row its case and sample, as far as it names them."""
        name, sample = row.cells.get("case_id", ""), row.cells.get("sample", "")
        if by_sample:
            name, sample = "", name
        if not is_missing(name):
            row.case_id = _case_named(name)
            row.sample = _sample_named(sample)
        elif not is_missing(sample):
            sample = parse_name(sample)
            if len(owners := sorted(self._owners.get(sample, ()))) > 1:
                raise ValueError(f"the tables give this sample to {owners[0]} and to {owners[1]}")
            # Xena has samples with no clinical record, and so with only their barcode.
            row.case_id = owners[0] if owners else tcga.case_of(sample)
            row.case_id = row.case_id or (sample if by_sample else None)
            row.sample = sample if owners or sample != row.case_id else None
        if not row.case_id and "slide" in row.cells:
            row.case_id = tcga.case_of(PureWindowsPath(row.cells["slide"]).name)

    def _set_aside_unlinked(self, rows: list[Row]) -> None:
        """Where some samples find their patient, the others would pass for further patients."""
        strangers = [
            row for row in rows if row.case_id and not (row.sample or row.case_id in self._patients)
        ]
        respelt = lookalikes((row.case_id or "" for row in strangers), self._owners)
        any_linked = any(row.sample in self._owners for row in rows)
        for row in strangers:
            if (meant := respelt.get(row.case_id or "")) in self._owners:
                row.fault = "case_id", ValueError(f"looks like sample {meant!r}; spell them alike")
                row.case_id = None
            elif any_linked and not tcga.case_of(row.case_id or ""):
                row.case_id, row.set_aside = None, UNLINKED

    def _matches(self, row: Row) -> bool:
        """Whether a row meets the conditions for which its table has the column."""
        wanted = self._wanted.items()
        return all(
            plain(row.cells[field]) in texts for field, texts in wanted if field in row.cells
        )

    def _unselected(self, rows: list[Row]) -> tuple[set[str], set[Sample]]:
        """The cases, and the samples, that meet some condition in none of their rows."""
        cases: set[str] = set()
        samples: set[Sample] = set()
        for field in self._wanted:
            tested = [row for row in rows if field in row.cells]
            passed = {(row.case_id, row.sample) for row in tested if self._matches(row)}
            cases |= {row.case_id for row in rows if row.case_id} - {case for case, _ in passed}
            samples |= {(row.case_id, row.sample) for row in tested if row.sample} - passed
        return cases, samples

    def _judge(self, row: Row) -> Row:
        """Sets a row aside if it is not selected, not needed, or not of a primary tumour."""
        sample = (row.case_id, row.sample)
        if row.sample_type in USABLE and row.sample_type != PRIMARY:
            row.sample_type = self._types.get(sample, row.sample_type)
        if self._wanted and not (
            self._matches(row)
            and self.is_selected(row.case_id)
            and sample not in self._dropped_samples
        ):
            row.set_aside = NOT_SELECTED
        elif row.case_id and (reason := self._why_not(row.case_id)):
            row.set_aside = reason
        elif row.sample_type not in USABLE:
            row.set_aside = row.sample_type
        return row

    def _faults_of_selection(self, sheets: Sequence[Sheet]) -> Iterator[str]:
        """A misspelt name would select nothing, or the wrong thing."""
        files = ", ".join(sheet.name for sheet in sheets)
        for title in self.reading.worksheets if any(sheet.title for sheet in sheets) else []:
            if not any(plain(sheet.title) == plain(title) for sheet in sheets):
                yield f"{files}: no visible worksheet named {title!r} has a column of case IDs"
        for heading, values in self.reading.conditions.items():
            field = where_field(heading)
            having = [sheet for sheet in sheets if field in sheet.headers]
            found = Counter(cells[field] for sheet in having for cells in sheet.rows.values())
            if not having:
                yield f"{files}: no column is named {heading!r}, by which rows are to be selected"
            elif absent := [v for v in values if plain(v) not in set(map(plain, found))]:
                common = some_of([repr(text) for text, _ in found.most_common()], VALUES_LISTED)
                yield f"{files}: no row has {absent[0]!r} under {heading}, which holds {common}"


def tally(set_aside: pd.DataFrame) -> Iterator[str]:
    """A line for each file, which counts the rows that were set aside by their reason."""
    for file, rows in set_aside.groupby("file"):
        listed = ", ".join(f"{n} {reason}" for reason, n in rows.reason.value_counts().items())
        yield f"Rows set aside in {file}: {listed}."


def _note_unread_types(sheet: Sheet, rows: Sequence[Row], faults: Faults) -> None:
    """Notes sample types under an unknown heading, where a metastasis would pass for a primary."""
    fault = (
        "if this is the type of the sample, name the column in tables.columns, or with "
        "--column sample_type=NAME. If not, head it 'note'"
    )
    for heading, cells in sheet.unread.items():
        if not is_named(heading, ["note"]) and (others := other_types_among(cells)):
            for row, text in zip(rows, cells, strict=True):
                if text in others and not row.set_aside and row.sample_type != PRIMARY:
                    faults.add(Column(sheet.name, heading, "sample_type"), row.number, text, fault)


def _is_keyed_by_sample(sheet: Sheet) -> bool:
    return "sample" in sheet.headers and sheet.headers["sample"] == sheet.headers.get("case_id")


def _case_named(text: str) -> str:
    return tcga.case_of(text) or parse_name(text)


def _sample_named(text: str) -> str | None:
    """Beside its case's name a sample's is seldom needed, so one that is unreadable is no fault."""
    try:
        return None if is_missing(text) else parse_name(text)
    except ValueError:
        return None


def _without_primary(tables: Iterable[list[Row]]) -> dict[str, str]:
    """The cases that have samples, but none that could be of the primary tumour, with a type."""
    types: dict[str, str] = {}
    hopeful = set()
    for rows in tables:
        usable = [row for row in rows if row.sample_type in USABLE and not row.set_aside]
        hopeful |= {row.case_id for row in usable if row.sample or row.sample_type == PRIMARY}
        told_apart = {row.case_id for row in usable if row.sample_type}  # "tumour" from "normal"
        for row in rows:
            if row.case_id and row.sample_type and row.set_aside == row.sample_type:
                if row.case_id in told_apart:
                    hopeful.add(row.case_id)
                types.setdefault(row.case_id, row.sample_type)
    return {case: each for case, each in types.items() if case not in hopeful}
