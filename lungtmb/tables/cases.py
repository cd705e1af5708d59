"""Join clinical tables into one row a case."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from operator import call
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables.maf_cases import maf_files, read_mafs
from lungtmb.tables.records import CaseTable, Value, outcome_field, read_table
from lungtmb.tables.settings import TableSettings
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
    return join_tables(read_tables(paths, settings), settings)


def read_tables(paths: Sequence[Path], settings: TableSettings) -> list[CaseTable]:
    """A table for each path, except that all MAF files, and folders of them, make one."""
    mafs_in = dict(zip(paths, each_or_all_faults(maf_files, paths), strict=True))
    readers = [partial(read_table, path, settings) for path in paths if not mafs_in[path]]
    if mafs := list(chain(*mafs_in.values())):
        readers.append(partial(read_mafs, mafs, settings))
    tables = each_or_all_faults(call, readers)
    if tables and (problems := faults_of_tables(tables, settings)):
        raise InputError(*problems)
    return tables


def join_tables(tables: Sequence[CaseTable], settings: TableSettings | None = None) -> JoinedCases:
    """`settings` says which outcome to add. There is a column `split` only if a table has one."""
    kept: dict[str, dict[str, tuple[Value, str]]] = {}
    conflicts = []
    for table in tables:
        for case_id, record in table.records.items():
            known = kept.setdefault(case_id, {})
            for field, value in record.items():
                kept_value, kept_file = known.setdefault(field, (value, table.name))
                if kept_value != value:
                    conflicts.append((case_id, field, kept_value, kept_file, value, table.name))

    types = dict(_CLINICAL_TYPES)
    if settings:
        types[outcome_field(settings)] = _OUTCOME_TYPES[outcome_field(settings)]
    if any("split" in known for known in kept.values()):
        types["split"] = "string"
    rows = [
        {"case_id": case_id} | {field: value for field, (value, _) in kept[case_id].items()}
        for case_id in sorted(kept)
    ]
    conflicts.sort(key=lambda conflict: conflict[:2])
    return JoinedCases(
        pd.DataFrame(rows, columns=list(types)).astype(types),
        pd.DataFrame(conflicts, columns=_CONFLICT_COLUMNS, dtype=object),
    )
