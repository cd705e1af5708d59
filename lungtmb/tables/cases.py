"""Join clinical tables into one row a case."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from operator import call
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables import maf
from lungtmb.tables.fields import BOUND
from lungtmb.tables.names import COLUMN_NAMES, MAF_NAMES
from lungtmb.tables.records import BURDEN_COLUMN, CaseTable, Value, outcome_field, read_table
from lungtmb.tables.register import Register, WhyNot
from lungtmb.tables.settings import TableSettings
from lungtmb.tables.sheets import Sheet, read_sheets
from lungtmb.tables.table_checks import faults_of_tables

_CLINICAL_TYPES = {
    "case_id": "string",
    "site": "string",
    "age": "Float64",
    "sex": "string",
    "stage": "Int64",
    "smoking": "string",
}
_OUTCOME_TYPES = {"mutation_count": "Int64", "mutations_per_mb": "Float64", "target": "Int64"}
_CONFLICT_COLUMNS = ["case_id", "field", "kept_value", "kept_file", "other_value", "other_file"]


class JoinedCases(NamedTuple):
    cases: pd.DataFrame
    conflicts: pd.DataFrame


def read_cases(paths: Sequence[Path], settings: TableSettings) -> JoinedCases:
    """Each value comes from the first table that has it. Raises InputError with every fault."""
    return join_tables(read_tables(paths, settings)[0], settings)


def read_tables(
    paths: Sequence[Path], settings: TableSettings, why_not: WhyNot = lambda case: None
) -> tuple[list[CaseTable], Register]:
    """A table for each file or named worksheet, except that all MAFs make one, which comes last.

    `why_not` gives the reason why a case's rows need not be read.
    """
    sheets = list(chain(*each_or_all_faults(partial(_sheets_in, settings=settings), paths)))
    register = Register(sheets, settings, why_not)
    mafs = dict.fromkeys(sheet for sheet in sheets if isinstance(sheet, maf.Aliquots))
    readers = [partial(read_table, s, register, settings) for s in sheets if s not in mafs]
    if mafs:
        readers.append(partial(maf.count_by_case, list(mafs), register, settings))
    tables = each_or_all_faults(call, readers)
    if tables and (problems := faults_of_tables(tables, settings, register)):
        raise InputError(*problems)
    return tables, register


def join_tables(tables: Sequence[CaseTable], settings: TableSettings | None = None) -> JoinedCases:
    """`settings` says which outcome to add. `split` and `BOUND` are there if any case has one."""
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
    types = dict(_CLINICAL_TYPES)
    if settings:
        types[outcome_field(settings)] = _OUTCOME_TYPES[outcome_field(settings)]
    types |= {name: "string" for name in (BOUND, "split") if any(name in row for row in rows)}
    conflicts.sort(key=lambda conflict: conflict[:2])
    return JoinedCases(
        pd.DataFrame(rows, columns=list(types)).astype(types),
        pd.DataFrame(conflicts, columns=_CONFLICT_COLUMNS, dtype=object),
    )


def _sheets_in(path: Path, settings: TableSettings) -> Sequence[Sheet]:
    if files := maf.maf_files(path):
        return each_or_all_faults(partial(maf.read_maf, reading=settings), files)
    # A MAF that a spreadsheet has saved is found only now.
    return [
        maf.aliquots_of(sheet) if sheet.headers.keys() >= maf.FIELDS else sheet
        for sheet in read_sheets(path, COLUMN_NAMES | MAF_NAMES, "case_id", settings)
    ]
