"""Reads tables of per-case numbers that the user declares as further inputs to stage two."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from lungtmb.cohort.settings import DECLARED_MARK, FeatureTable
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables.faults import Faults, refuse_respelt_cases
from lungtmb.tables.names import IDENTITY
from lungtmb.tables.register import NOT_A_CASE, Register
from lungtmb.tables.sheets import Sheet, read_sheet
from lungtmb.tables.values import is_missing, parse_number


def read_feature_tables(
    root: Path, tables: dict[str, FeatureTable], register: Register, cases: Collection[str]
) -> pd.DataFrame:
    """A table of `cases`, with `case_id` and a column `<block>.<heading>` for each feature."""

    def read(block: str) -> pd.DataFrame:
        names = {block + DECLARED_MARK + name: [name] for name in tables[block].columns}
        path = root / tables[block].file
        sheet = read_sheet(path, {**IDENTITY, **names}, "case_id", register.reading, having=names)
        if absent := [name for field, (name,) in names.items() if field not in sheet.headers]:
            raise InputError(*(f"{sheet.name}: no column is named {name!r}" for name in absent))
        numbers = read_features(sheet, list(names), register, cases)
        if not len(numbers):
            raise InputError(f"{sheet.name}: none of its cases is in the cohort")
        return numbers

    everyone = pd.DataFrame(index=pd.Index(list(cases), name="case_id"))
    return everyone.join(each_or_all_faults(read, tables)).rename_axis("case_id").reset_index()


def read_features(
    sheet: Sheet, fields: list[str], register: Register, cases: Collection[str]
) -> pd.DataFrame:
    """A table of the numbers in `fields`, indexed by each of `cases` that has any."""
    faults, known = Faults(), set(cases)
    by_case: dict[str, list[float | None]] = {}
    rows = register.rows(sheet, faults, needs_case="slide" not in sheet.headers)
    used = {row.number: row.case_id for row in rows if row.case_id and not row.set_aside}
    refuse_respelt_cases(sheet.name, used.values(), known)
    for row in rows:
        if row.number not in used:
            continue
        if row.case_id not in known:
            register.put_aside(row, NOT_A_CASE)
            continue
        values = [row.read(field, _parse_feature, faults) for field in fields]
        if set(values) != {None} and by_case.setdefault(row.case_id, values) != values:
            fault = f"case {row.case_id} has other values further up"
            faults.add(row.column("case_id"), row.number, row.cells["case_id"], fault)
    faults.raise_any()
    return pd.DataFrame(list(by_case.values()), list(by_case), fields, dtype=float)


def _parse_feature(text: str) -> float | None:
    return None if is_missing(text) else parse_number(text)
