"""Reads tables of per-case values that the user declares as further inputs to stage two."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

import pandas as pd

from lungtmb.cohort.settings import DECLARED_MARK, FeatureTable
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables.faults import Faults, refuse_respelt_cases
from lungtmb.tables.names import IDENTITY
from lungtmb.tables.register import NOT_A_CASE, Register
from lungtmb.tables.sheets import Sheet, read_sheet
from lungtmb.tables.values import NOT_A_NUMBER, is_missing, parse_level, parse_number

STARTS_AS_A_NUMBER = re.compile(r"\W*\d")  # as 12%, <5 and 38 years do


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
        categories = [
            field
            for field, (name,) in names.items()
            if name in tables[block].categories or _holds_only_words(sheet, field)
        ]
        try:
            values = read_features(sheet, list(names), register, cases, categories)
        except InputError as error:
            if not any(NOT_A_NUMBER in problem for problem in error.problems):
                raise
            remedy = f"If a column holds levels, list it in inputs.features.{block}.categories."
            raise InputError(*error.problems, remedy) from error
        if not len(values):
            raise InputError(f"{sheet.name}: none of its cases is in the cohort and has a value")
        return values

    everyone = pd.DataFrame(index=pd.Index(list(cases), name="case_id"))
    return everyone.join(each_or_all_faults(read, tables)).rename_axis("case_id").reset_index()


def read_features(
    sheet: Sheet,
    fields: list[str],
    register: Register,
    cases: Collection[str],
    categories: Collection[str] = (),
) -> pd.DataFrame:
    """A table of the values in `fields`, indexed by each of `cases` that has any.

    They are numbers, but for the levels of `categories`.
    """
    parsers = {field: partial(_parse_feature, is_category=field in categories) for field in fields}
    faults, known = Faults(), set(cases)
    by_case: dict[str, list[float | str | None]] = {}
    rows = register.rows(sheet, faults, needs_case="slide" not in sheet.headers)
    used = {row.number: row.case_id for row in rows if row.case_id and not row.set_aside}
    refuse_respelt_cases(sheet.name, used.values(), known)
    for row in rows:
        if row.number not in used:
            continue
        if row.case_id not in known:
            register.put_aside(row, NOT_A_CASE)
            continue
        values = [row.read(field, parsers[field], faults) for field in fields]
        if set(values) != {None} and by_case.setdefault(row.case_id, values) != values:
            fault = f"case {row.case_id} has other values further up"
            faults.add(row.column("case_id"), row.number, row.cells["case_id"], fault)
    faults.raise_any()
    types = {field: "str" if field in categories else float for field in fields}
    return pd.DataFrame(list(by_case.values()), list(by_case), fields).astype(types)


def _holds_only_words(sheet: Sheet, field: str) -> bool:
    """Whether a column is plainly a category. A slip among numbers must not make it one."""
    cells = [row[field] for row in sheet.rows.values() if not is_missing(row[field])]
    return bool(cells) and not any(map(STARTS_AS_A_NUMBER.match, cells))


def _parse_feature(text: str, is_category: bool) -> float | str | None:
    if is_missing(text):
        return None
    return parse_level(text) if is_category else parse_number(text)
