"""Joins clinical tables into one row a case, and finds the faults that only show across tables."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from operator import call
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables import maf
from lungtmb.tables.faults import capped, loose_id
from lungtmb.tables.fields import BOUND, FROM_MAF
from lungtmb.tables.names import COLUMN_NAMES, MAF_NAMES
from lungtmb.tables.records import BURDEN_COLUMN, CaseTable, Value, outcome_field, read_table
from lungtmb.tables.register import Register, WhyNot
from lungtmb.tables.settings import Reading, TableSettings
from lungtmb.tables.sheets import Sheet, is_named, read_sheets

CLINICAL_TYPES = {
    "case_id": "string",
    "site": "string",
    "age": "Float64",
    "sex": "string",
    "stage": "Int64",
    "smoking": "string",
}
OUTCOME_TYPES = {"mutation_count": "Int64", "mutations_per_mb": "Float64", "target": "Int64"}
CONFLICT_COLUMNS = ["case_id", "field", "kept_value", "kept_file", "other_value", "other_file"]

PART_OF_LUNG = re.compile(r"[rl][uml]l|(left|right)( lung)?|lung|.*\blobe\b.*", re.IGNORECASE)


class JoinedCases(NamedTuple):
    """A table with one row a case, and a table of the values on which the sources disagree."""

    cases: pd.DataFrame
    conflicts: pd.DataFrame


def read_cases(paths: Sequence[Path], settings: TableSettings) -> JoinedCases:
    """The cases of these tables, joined into one row each.

    Each value comes from the first table that has it. Raises InputError with every fault.
    """
    return join_tables(read_tables(paths, settings)[0], settings)


def read_tables(
    paths: Sequence[Path], settings: TableSettings, why_not: WhyNot = lambda case: None
) -> tuple[list[CaseTable], Register]:
    """The tables, and their register. Each file or worksheet is one; all MAFs make the last.

    `why_not` gives the reason why a case's rows need not be read.
    """
    sheets = list(chain(*each_or_all_faults(partial(_sheets_in, settings=settings), paths)))
    register = Register(sheets, settings, why_not)
    mafs = dict.fromkeys(sheet for sheet in sheets if isinstance(sheet, maf.Aliquots))
    readers = [partial(read_table, s, register, settings) for s in sheets if s not in mafs]
    if mafs:
        readers.append(partial(maf.count_by_case, list(mafs), register, settings))
    tables = each_or_all_faults(call, readers)
    if tables and (problems := _faults_of_tables(tables, settings, register)):
        raise InputError(*problems)
    return tables, register


def join_tables(tables: Sequence[CaseTable], settings: TableSettings | None = None) -> JoinedCases:
    """The tables joined into one row a case. The first that has a value wins.

    `settings` says which outcome to add. `split` and `BOUND` are there if any case has one, and
    `FROM_MAF` if the outcome was counted in MAF files.
    """
    kept: dict[str, dict[str, tuple[Value, str]]] = {}
    conflicts = []
    for table in tables:
        for case_id, record in table.records.items():
            known = kept.setdefault(case_id, {})
            for field, value in record.items():
                kept_value, kept_file = known.setdefault(field, (value, table.name))
                if kept_value != value:
                    conflicts.append((case_id, field, kept_value, kept_file, value, table.name))

    burdens = set(BURDEN_COLUMN.values())
    rows = [
        {"case_id": case_id}
        | {
            BOUND if field in burdens and isinstance(value, str) else field: value
            for field, (value, _) in kept[case_id].items()
        }
        for case_id in sorted(kept)
    ]
    types = dict(CLINICAL_TYPES)
    if settings:
        types[outcome_field(settings)] = OUTCOME_TYPES[outcome_field(settings)]
    types |= {name: "string" for name in (BOUND, "split") if any(name in row for row in rows)}
    cases = pd.DataFrame(rows, columns=list(types)).astype(types)
    if "mutation_count" in cases and any(table.from_maf for table in tables):
        cases[FROM_MAF] = True
    conflicts.sort(key=lambda conflict: conflict[:2])
    return JoinedCases(cases, pd.DataFrame(conflicts, columns=CONFLICT_COLUMNS, dtype=object))


def absent_columns(tables: Sequence[CaseTable], settings: Reading) -> Iterator[str]:
    """A message for each heading that the user gave and that no table has."""
    for field, name in settings.headings.items():
        if not any(is_named(table.headers.get(field, ""), [name]) for table in tables):
            files = ", ".join(table.name for table in tables)
            yield f"{files}: no column is named {name!r}, the name given for {field}"


def _sheets_in(path: Path, settings: TableSettings) -> Sequence[Sheet]:
    if files := maf.maf_files(path):
        return each_or_all_faults(partial(maf.read_maf, reading=settings), files)
    # A MAF that a spreadsheet has saved is found only now.
    return [
        maf.aliquots_of(sheet) if sheet.headers.keys() >= maf.FIELDS else sheet
        for sheet in read_sheets(path, COLUMN_NAMES | MAF_NAMES, "case_id", settings)
    ]


def _faults_of_tables(
    tables: Sequence[CaseTable], settings: TableSettings, register: Register
) -> list[str]:
    return [
        *absent_columns(tables, settings),
        *_wrong_unit(tables, settings),
        *_anatomical_sites(tables, settings),
        *_mixed_counts(tables),
        *capped(_respelt_ids(tables, register)),
        *capped(_unlinked_samples(tables, register)),
        *capped(_disputed_sides(tables)),
    ]


def _wrong_unit(tables: Sequence[CaseTable], settings: TableSettings) -> Iterator[str]:
    if "target" in settings.headings or any(settings.unit in table.units for table in tables):
        return
    field = BURDEN_COLUMN[settings.unit]
    for table in tables:
        for unit in table.units:
            heading = table.headers[BURDEN_COLUMN[unit]]
            yield (
                f"{table.name}, column {heading}: its unit is {unit}, and no table has {field}. "
                f"Set `unit: {unit}` in params.yaml, or pass --unit {unit}. "
                f"If it does hold {field}, say so under `columns`, or with --column"
            )


def _anatomical_sites(tables: Sequence[CaseTable], settings: TableSettings) -> Iterator[str]:
    """Messages for "sites" that are lobes, which would be held out as if they were hospitals."""
    for table in tables:
        if "site" in settings.columns or not is_named(table.headers.get("site", ""), ["site"]):
            continue
        sites = (str(record.get("site", "")) for record in table.records.values())
        if part := next(filter(PART_OF_LUNG.fullmatch, sites), None):
            yield (
                f"{table.name}, column {table.headers['site']}: {part!r} is a part of the lung, "
                "but a site is the hospital that a case comes from. Rename the column"
            )


def _mixed_counts(tables: Sequence[CaseTable]) -> Iterator[str]:
    counting = [t for t in tables if any("mutation_count" in r for r in t.records.values())]
    if any(table.from_maf for table in counting):
        for table in counting:
            if not table.from_maf:
                yield (
                    f"{table.name}, column {table.headers['mutation_count']}: these counts cannot "
                    "be mixed with counts from MAF files, as one threshold does not suit both. "
                    "Leave out the MAF files, or this column"
                )


def _respelt_ids(tables: Sequence[CaseTable], register: Register) -> Iterator[str]:
    """Messages for IDs that fail to join only by their capitals, or by zeros that were dropped."""
    seen: dict[str, tuple[str, CaseTable]] = {}
    for table in tables:
        for case_id in sorted(table.named):
            first_id, first = seen.setdefault(loose_id(case_id), (case_id, table))
            if first_id in table.named or case_id in first.named:
                continue
            if register.is_needed(first_id) or register.is_needed(case_id):
                yield (
                    f"{table.name}: case {case_id!r} looks like {first_id!r} in {first.name}. "
                    "Spell them alike if they are one case, or rename one"
                )


def _unlinked_samples(tables: Sequence[CaseTable], register: Register) -> Iterator[str]:
    """Without a table that links them, P1 and its sample P1-T01 would be two cases."""
    by_sample = [t for t in tables if t.headers.get("sample") == t.headers["case_id"]]
    patients = {case for table in tables if table not in by_sample for case in table.named}
    for table in by_sample:
        for sample in sorted(table.named - patients):
            starts = (sample[: mark.start()] for mark in re.finditer(r"[\W_]", sample))
            patient = next((start for start in starts if start in patients), None)
            if patient and register.is_needed(patient):
                yield (
                    f"{table.name}: {sample!r} looks like a sample of the patient {patient!r}. "
                    "Add a table that has both the patient ID and the sample ID"
                )


def _disputed_sides(tables: Sequence[CaseTable]) -> Iterator[str]:
    """Messages for cases on both sides of the split, where the first table must not just win."""
    first_sides: dict[str, tuple[Value, str]] = {}
    for table in tables:
        for case_id, record in table.records.items():
            if (side := record.get("split")) is None:
                continue
            first_side, first_file = first_sides.setdefault(case_id, (side, table.name))
            if side != first_side:
                yield f"{table.name}: case {case_id} is {side}, but not in {first_file}. Pick one"
