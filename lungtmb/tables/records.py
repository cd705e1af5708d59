"""Read one clinical table into the known values of each case."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from lungtmb.errors import InputError
from lungtmb.tables import clinical, tcga
from lungtmb.tables.names import AGE_IN_YEARS_OR_DAYS, COLUMN_NAMES, TCGA_SMOKING
from lungtmb.tables.settings import TableSettings
from lungtmb.tables.sheets import is_named, read_sheet
from lungtmb.tables.values import is_missing

Value = str | float
Parser = Callable[[str], Value | None]

BURDEN_COLUMN = {"count": "mutation_count", "per_megabase": "mutations_per_mb"}
_PARSERS: dict[str, Parser] = {
    "site": clinical.parse_name,
    "age": clinical.parse_age,
    "sex": clinical.parse_sex,
    "stage": clinical.parse_stage,
    "smoking": clinical.parse_smoking,
    "mutation_count": clinical.parse_count,
    "mutations_per_mb": clinical.parse_per_megabase,
}
_OTHER_TISSUE = re.compile(r"normal|metasta|recurren|(prior|synchronous|subsequent) primary")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.IGNORECASE)
_NOTE = re.compile(r"\W*|.*: .*|\S+(\s+\S+){2,}")  # a rule, a label or a sentence


class CaseTable(NamedTuple):
    name: str
    headers: dict[str, str]  # field to heading, as the file spells it
    units: set[str]  # those in which it gives any burden
    records: dict[str, dict[str, Value]]  # case to field to value; unknown values are absent


def read_table(path: Path, settings: TableSettings) -> CaseTable:
    """Raises InputError with every bad value, and every case whose rows disagree."""
    columns = COLUMN_NAMES | {
        field: (name, *COLUMN_NAMES[field]) for field, name in settings.columns.items()
    }
    sheet = read_sheet(path, columns, key="case_id")
    headers = sheet.attrs["headers"]
    parsers = _parsers_for(headers, settings)
    records: dict[str, dict[str, Value]] = {}
    first_rows: dict[tuple[str, str], int] = {}
    problems = []

    def report(number: int, field: str, problem: object) -> None:
        cell = sheet.at[number, field]
        problems.append(f"{path.name}, row {number}, column {headers[field]}: {cell!r}: {problem}")

    for number, row in sheet.to_dict("index").items():
        if _is_footer(row):
            continue
        try:
            case_id = _case_id(row)
        except ValueError as error:
            report(number, "case_id", error)
            case_id = f"row {number}"  # go on, to list the row's other faults too
        record = records.setdefault(case_id, {})
        if site := tcga.site_of(case_id):
            row["site"] = record["site"] = site
        if not _is_primary_tumour(row):
            continue
        for field, parse in parsers.items():
            try:
                value = None if _is_unknown(field, row[field]) else parse(row[field])
            except ValueError as error:
                report(number, field, error)
                continue
            if value is None:
                continue
            first = first_rows.setdefault((case_id, field), number)
            if record.setdefault(field, value) != value:
                earlier = sheet.at[first, field]
                report(number, field, f"case {case_id} has {earlier!r} in row {first}")
    if problems:
        raise InputError(*problems)

    units = {
        unit
        for unit, field in BURDEN_COLUMN.items()
        if field in sheet and not all(map(is_missing, sheet[field]))
    }
    return CaseTable(path.name, headers, units, records)


def _parsers_for(headers: Mapping[str, str], settings: TableSettings) -> dict[str, Parser]:
    burden = BURDEN_COLUMN[settings.unit]
    ignored = set(BURDEN_COLUMN.values()) - {burden}
    parsers = dict(_PARSERS)
    if is_named(headers.get("age", ""), AGE_IN_YEARS_OR_DAYS):
        parsers["age"] = clinical.parse_age_in_years_or_days
    if is_named(headers.get("smoking", ""), TCGA_SMOKING):
        parsers["smoking"] = clinical.parse_smoking_or_tcga_code
    if settings.zero_is_unknown:
        parsers[burden] = lambda text: _PARSERS[burden](text) or None
    return {field: parse for field, parse in parsers.items() if field in headers.keys() - ignored}


def _is_footer(row: Mapping[str, str]) -> bool:
    has_values = any(text for field, text in row.items() if field != "case_id")
    label = row["case_id"]
    return bool(_SUMMARY.fullmatch(label) or (not has_values and _NOTE.fullmatch(label)))


def _case_id(row: Mapping[str, str]) -> str:
    if not is_missing(row["case_id"]):
        return tcga.case_of(row["case_id"]) or clinical.parse_name(row["case_id"])
    if case_id := tcga.case_of(row.get("sample", "")):  # Xena's samples with no clinical record
        return case_id
    raise ValueError("every row needs a case ID")


def _is_primary_tumour(row: Mapping[str, str]) -> bool:
    return not (
        row.get("is_primary", "").casefold() == "false"
        or _OTHER_TISSUE.search(row.get("sample_type", "").casefold())
        or tcga.is_other_sample(row.get("sample", ""))
        or tcga.is_other_sample(row["case_id"])
    )


def _is_unknown(field: str, text: str) -> bool:
    return is_missing(text) and (field, text) != ("site", "NA")  # a real site code
