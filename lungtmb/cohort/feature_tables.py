"""Reads tables of per-case numbers that the user declares as further inputs to stage two."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from lungtmb.cohort.settings import DECLARED_MARK, FeatureTable
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables import tcga
from lungtmb.tables.names import case_names
from lungtmb.tables.rows import case_of_row, is_footer
from lungtmb.tables.sheets import read_sheet
from lungtmb.tables.spelling import refuse_respelt_cases
from lungtmb.tables.values import is_missing, parse_number


def read_feature_tables(
    root: Path, tables: dict[str, FeatureTable], case_column: str | None, cases: Collection[str]
) -> pd.DataFrame:
    """`case_id` for each of `cases`, and a column `<block>.<heading>` for each feature."""

    def read(block: str) -> pd.DataFrame:
        path = root / tables[block].file
        numbers = _read_numbers(path, tables[block].columns, case_names(case_column))
        refuse_respelt_cases(path.name, numbers.index, set(cases))
        if not numbers.index.isin(cases).any():
            raise InputError(f"{path.name}: none of its cases is in the cohort")
        return numbers.add_prefix(block + DECLARED_MARK)

    everyone = pd.DataFrame(index=pd.Index(list(cases), name="case_id"))
    return everyone.join(each_or_all_faults(read, tables)).rename_axis("case_id").reset_index()


def _read_numbers(path: Path, columns: list[str], headings: list[str]) -> pd.DataFrame:
    sheet = read_sheet(path, {name: [name] for name in columns} | {"case_id": headings}, "case_id")
    if absent := [name for name in columns if name not in sheet]:
        raise InputError(*(f"{path.name}: no column is named {name!r}" for name in absent))
    by_case: dict[str, list[float | None]] = {}

    def number(row: int, column: str) -> float | None:
        text = sheet.loc[row, column]
        try:
            return None if is_missing(text) else parse_number(text)
        except ValueError as error:
            raise InputError(
                f"{path.name}, row {row}, column {column}: {text!r}: {error}"
            ) from error

    def add(row: int) -> None:
        values = each_or_all_faults(lambda column: number(row, column), columns)
        if tcga.is_other_sample(name := sheet.case_id[row]) or set(values) == {None}:
            return
        try:
            case = case_of_row({"case_id": name})
        except ValueError as error:
            raise InputError(f"{path.name}, row {row}: {name!r}: {error}") from error
        if by_case.setdefault(case, values) != values:
            raise InputError(f"{path.name}, row {row}: case {case} has other values further up")

    each_or_all_faults(add, [n for n, row in sheet.to_dict("index").items() if not is_footer(row)])
    return pd.DataFrame(list(by_case.values()), list(by_case), columns, dtype=float)
