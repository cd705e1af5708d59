"""Read one clinical table into the known values of each case."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables import clinical, tcga
from lungtmb.tables.binary import parse_binary
from lungtmb.tables.names import AGE_IN_YEARS_OR_DAYS, COLUMN_NAMES, TCGA_SMOKING
from lungtmb.tables.rows import case_of_row, is_footer, is_primary_tumor
from lungtmb.tables.settings import TableSettings
from lungtmb.tables.sheets import is_named, read_sheet
from lungtmb.tables.values import is_missing

Value = str | float
Parser = Callable[[str], Value | None]
Records = dict[str, dict[str, Value]]  # case to field to value; unknown values are absent

BURDEN_COLUMN = {"count": "mutation_count", "per_megabase": "mutations_per_mb"}

CLINICAL_PARSERS: dict[str, Parser] = {
    "age": clinical.parse_age,
    "sex": clinical.parse_sex,
    "stage": clinical.parse_stage,
    "smoking": clinical.parse_smoking,
}


class CaseTable(NamedTuple):
    name: str
    headers: dict[str, str]  # field to heading, as the file spells it
    units: set[str]  # those in which it gives any burden
    records: Records
    from_maf: bool = False


def outcome_field(settings: TableSettings) -> str:
    return "target" if "target" in settings.headings else BURDEN_COLUMN[settings.unit]


def read_table(path: Path, settings: TableSettings) -> CaseTable:
    """Raises InputError with every bad value, and every case whose rows disagree."""
    columns = COLUMN_NAMES | {
        field: (name, *COLUMN_NAMES[field]) for field, name in settings.headings.items()
    }
    sheet = read_sheet(path, columns, key="case_id")
    headers, outcome = sheet.attrs["headers"], outcome_field(settings)
    parsers = {"site": clinical.parse_name, **_clinical_parsers(headers)}
    for field in parsers.keys() & headers.keys():
        if headers[field] == headers.get("target"):
            fault = f"the models use it as {field}, so it cannot be the target"
            raise InputError(f"{path.name}, column {headers[field]}: {fault}")
    parsers |= {outcome: _outcome_parser(settings), "split": clinical.parse_side}
    units = {
        unit
        for unit, field in BURDEN_COLUMN.items()
        if field in sheet and not all(map(is_missing, sheet[field]))
    }
    return CaseTable(path.name, headers, units, _read_records(path, sheet, parsers))


def read_clinical(path: Path) -> CaseTable:
    """Age, sex, stage and smoking alone, so that a TMB that is still "pending" is no fault."""
    sheet = read_sheet(path, COLUMN_NAMES, key="case_id")
    headers = sheet.attrs["headers"]
    records = _read_records(path, sheet, _clinical_parsers(headers))
    return CaseTable(path.name, headers, set(), records)


def _read_records(path: Path, sheet: pd.DataFrame, parsers: Mapping[str, Parser]) -> Records:
    rows = {number: row for number, row in sheet.to_dict("index").items() if not is_footer(row)}
    records: Records = {}
    case_ids: dict[int, str] = {}
    first_rows: dict[tuple[str, str], int] = {}

    def add_case(number: int) -> None:
        case_ids[number] = case_id = case_of_row(rows[number])
        record = records.setdefault(case_id, {})
        if site := tcga.site_of(case_id):
            rows[number]["site"] = record["site"] = site

    def add_value(number: int, field: str) -> None:
        text = rows[number][field]
        value = None if _is_unknown(field, text) else parsers[field](text)
        if value is None or (case_id := case_ids.get(number)) is None:
            return
        first = first_rows.setdefault((case_id, field), number)
        if records[case_id].setdefault(field, value) != value:
            raise ValueError(f"case {case_id} has {sheet.at[first, field]!r} in row {first}")

    def read_cell(cell: tuple[int, str]) -> None:
        number, field = cell
        try:
            if field == "case_id":
                add_case(number)
            else:
                add_value(number, field)
        except ValueError as error:
            place = f"{path.name}, row {number}, column {sheet.attrs['headers'][field]}"
            raise InputError(f"{place}: {sheet.at[number, field]!r}: {error}") from error

    def fields_of(row: Mapping[str, str]) -> list[str]:
        fields = parsers if is_primary_tumor(row) else parsers.keys() & {"split"}  # the patient's
        return ["case_id", *(field for field in fields if field in sheet)]

    each_or_all_faults(read_cell, ((n, f) for n, row in rows.items() for f in fields_of(row)))
    return records


def _clinical_parsers(headers: Mapping[str, str]) -> dict[str, Parser]:
    in_days = is_named(headers.get("age", ""), AGE_IN_YEARS_OR_DAYS)
    coded = is_named(headers.get("smoking", ""), TCGA_SMOKING)
    parsers = dict(CLINICAL_PARSERS)
    if in_days:
        parsers["age"] = clinical.parse_age_in_years_or_days
    if coded:
        parsers["smoking"] = clinical.parse_smoking_or_tcga_code
    return parsers


def _outcome_parser(settings: TableSettings) -> Parser:
    if outcome_field(settings) == "target":
        return lambda text: parse_binary(text, settings.target_values)
    parse: Parser = (
        clinical.parse_count if settings.unit == "count" else clinical.parse_per_megabase
    )
    return parse if settings.keeps_zeros else lambda text: parse(text) or None


def _is_unknown(field: str, text: str) -> bool:
    if field == "target":
        return False  # its parser decides, as `-` may mean negative
    return is_missing(text) and (field, text) != ("site", "NA")  # a real site code
