"""Reads one clinical table into the known values of each case."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from statistics import median
from typing import NamedTuple

from lungtmb.errors import InputError, some_of
from lungtmb.tables import clinical, names, tcga
from lungtmb.tables.faults import VALUES_EXPLAINED, Faults
from lungtmb.tables.fields import FROM_MAF
from lungtmb.tables.register import Register, Row
from lungtmb.tables.sample_types import NOT_PRIMARY
from lungtmb.tables.settings import Reading, TableSettings
from lungtmb.tables.sheets import Sheet, is_named
from lungtmb.tables.values import is_missing

Value = str | float
Parser = Callable[[str], Value | None]
Records = dict[str, dict[str, Value]]  # case to field to value; unknown values are absent

BURDEN_COLUMN = {"count": "mutation_count", "per_megabase": "mutations_per_mb"}
# That would be three mutations in a whole genome, so such numbers are per base, as GENIE's are.
LEAST_PER_MEGABASE = 0.001
RATES_JUDGED = 1000  # distinct ones, to tell which of the two a column holds

CLINICAL_PARSERS: dict[str, Parser] = {
    "age": clinical.parse_age,
    "sex": clinical.parse_sex,
    "stage": clinical.parse_stage,
    "smoking": clinical.parse_smoking,
}
T_OR_STAGE = re.compile(r"p? ?[1-4]([abc]|[.,]0)?", re.IGNORECASE)

# Logged, so that the commands and the pipeline all show it.
warn = logging.getLogger(__name__).warning


class CaseTable(NamedTuple):
    """What one table says of its cases."""

    name: str
    headers: dict[str, str]  # field to heading, as the file spells it
    units: set[str]  # those in which it gives any burden
    records: Records
    named: set[str]  # every case in it, also those that are not selected
    from_maf: bool = False


def outcome_field(settings: TableSettings) -> str:
    """The field that the study predicts from: the target, or the burden in its unit."""
    return "target" if "target" in settings.headings else BURDEN_COLUMN[settings.unit]


def read_table(sheet: Sheet, register: Register, settings: TableSettings) -> CaseTable:
    """The known values of each case in a table.

    Raises InputError with every bad value, and every case whose rows disagree.
    """
    faults, outcome = Faults(), outcome_field(settings)
    rows = register.rows(sheet, faults)
    parsers = {"site": clinical.parse_name, **_clinical_parsers(sheet, rows, settings)}
    for field in parsers.keys() & sheet.headers.keys():
        if sheet.headers[field] == sheet.headers.get("target"):
            fault = f"the models use it as {field}, so it cannot be the target"
            raise InputError(f"{sheet.name}, column {sheet.headers[field]}: {fault}")
    if outcome in sheet.headers:
        set_aside_other_tumors(rows, register)
    used = [row for row in rows if not row.set_aside]
    parsers |= {outcome: _outcome_parser(sheet, used, settings), "split": clinical.parse_side}
    units = {
        unit
        for unit, field in BURDEN_COLUMN.items()
        if field in sheet.headers and not all(is_missing(row.cells[field]) for row in used)
    }
    table = _table(sheet, rows, parsers, register, faults)
    if settings.zero_is_unknown is None:
        _forget_failed_exomes(table)
    return table._replace(units=units, from_maf=FROM_MAF in sheet.headers)


def _forget_failed_exomes(table: CaseTable) -> None:
    """TCGA sequenced exomes, so its 0 is a failure even where it is given per megabase."""
    field = BURDEN_COLUMN["per_megabase"]
    failed = [r for case, r in table.records.items() if r.get(field) == 0 and tcga.site_of(case)]
    for record in failed:
        del record[field]
    if failed:
        place = f"{table.name}, column {table.headers[field]}"
        warn(f"{place}: read as unknown, as TCGA's exomes that failed: 0 ({len(failed)}).")


def read_clinical(sheet: Sheet, register: Register) -> CaseTable:
    """A table's age, sex, stage and smoking alone, so that nothing under TMB is a fault."""
    faults = Faults()
    rows = register.rows(sheet, faults, needs_case="slide" not in sheet.headers)
    return _table(sheet, rows, _clinical_parsers(sheet, rows, register.reading), register, faults)


def set_aside_other_tumors(rows: Sequence[Row], register: Register) -> None:
    """Sets aside the rows of patients who have no sample of a primary tumour.

    A result that names only its patient is of the sample that the tables give that patient.
    """
    for row in rows:
        if not row.set_aside and row.case_id in register.without_primary:
            register.put_aside(row, register.without_primary[row.case_id])


def blank_records(rows: Sequence[Row], register: Register) -> Records:
    """A record for each selected case, with what its name alone says."""
    cases = dict.fromkeys(row.case_id for row in rows if row.case_id)
    return {
        case: {"site": site} if (site := tcga.site_of(case)) else {}
        for case in cases
        if register.is_selected(case)
    }


def _table(
    sheet: Sheet,
    rows: Sequence[Row],
    parsers: Mapping[str, Parser],
    register: Register,
    faults: Faults,
) -> CaseTable:
    records = blank_records(rows, register)
    used = [row for row in rows if not row.set_aside]
    # The side of the split is the patient's, whichever sample or diagnosis the row is of.
    needed = [row for row in rows if not row.set_aside or row.set_aside in NOT_PRIMARY]
    for field, parse in parsers.items():
        if field in sheet.headers:
            _read_column(needed if field == "split" else used, field, parse, records, faults)
    faults.raise_any()
    headers = {f: h for f, h in sheet.headers.items() if f in parsers or f not in CLINICAL_PARSERS}
    return CaseTable(sheet.name, headers, set(), records, {r.case_id for r in rows if r.case_id})


def _read_column(
    rows: Sequence[Row], field: str, parser: Parser, records: Records, faults: Faults
) -> None:
    unknowns: Counter[str] = Counter()
    first_rows: dict[str, Row] = {}
    is_blank = cache(lambda text: is_missing(text) and (field, text) != ("site", "NA"))  # a code
    remembered = parser if field == "site" else cache(parser)  # a name keeps its number format

    def parse(text: str) -> Value | None:
        if (value := remembered(text)) is None:
            unknowns[text] += 1
        return value

    for row in rows:
        text, case_id = row.cells[field], row.case_id
        if is_blank(text) or (field == "site" and tcga.site_of(case_id or "")):
            continue
        if (value := row.read(field, parse, faults)) is None or not case_id:
            continue
        first = first_rows.setdefault(case_id, row)
        if records[case_id].setdefault(field, value) != value:
            fault = f"case {case_id} has {first.cells[field]!r} in row {first.number}"
            faults.add(row.column(field), row.number, text, fault)
    if unknowns:
        file, heading, _ = rows[0].column(field)
        counts = [f"{text!r} ({count})" for text, count in unknowns.most_common()]
        warn(f"{file}, column {heading}: read as unknown: {some_of(counts, VALUES_EXPLAINED)}.")


def _clinical_parsers(sheet: Sheet, rows: Sequence[Row], reading: Reading) -> dict[str, Parser]:
    parsers, headers = dict(CLINICAL_PARSERS), sheet.headers
    if is_named(headers.get("age", ""), names.AGE_IN_YEARS_OR_DAYS):
        parsers["age"] = clinical.parse_age_in_years_or_days
    if is_named(headers.get("smoking", ""), names.TCGA_SMOKING):
        parsers["smoking"] = clinical.parse_smoking_or_tcga_code
    stage = headers.get("stage", "")
    chosen = is_named(stage, [reading.headings.get("stage", "")])
    if not chosen and is_named(stage, names.STAGE_OR_T_CATEGORY) and _holds_t(sheet, rows):
        del parsers["stage"]
    return parsers


def _holds_t(sheet: Sheet, rows: Sequence[Row]) -> bool:
    """Whether a "tumour stage" is the T of TNM. Raises InputError if it could be either."""
    cells = [row.cells["stage"] for row in rows if not row.set_aside]
    place = f"{sheet.name}, column {sheet.headers['stage']}"
    remedy = "If it is the overall stage, say so in tables.columns, or with --column stage=NAME"
    has_nodes = any(is_named(heading, names.N_CATEGORY) for heading in sheet.unread)
    doubtful = next(filter(T_OR_STAGE.fullmatch, cells), None)
    if has_nodes and (doubtful or any(re.match(r"(?i)(y?p)?T\d", text) for text in cells)):
        warn(f"{place}: is not read, as beside a nodal stage it is the T category. {remedy}.")
        return True
    if doubtful:
        raise InputError(
            f"{place}: {doubtful!r} may be a T category, which is not the overall stage. "
            f"{remedy}. If not, head it 'T category'"
        )
    return False


def _outcome_parser(sheet: Sheet, rows: Sequence[Row], settings: TableSettings) -> Parser:
    field = outcome_field(settings)
    parse: Parser = clinical.parse_count
    if field == "target":
        return clinical.parse_binary
    if field == "mutations_per_mb" and field in sheet.headers:
        parse = partial(_parse_rate, per_base=_is_per_base([row.cells[field] for row in rows]))
        if parse.keywords["per_base"]:
            place = f"{sheet.name}, column {sheet.headers[field]}"
            warn(f"{place}: holds mutations per base, so it is multiplied by 1,000,000.")
    return parse if settings.keeps_zeros else lambda text: parse(text) or None


def _is_per_base(cells: Sequence[str]) -> bool:
    rates = []
    for text in list(dict.fromkeys(cells))[:RATES_JUDGED]:
        with suppress(ValueError):  # reported when its row is read
            rates.append(clinical.parse_per_megabase(text))
    positive = [rate for rate in rates if isinstance(rate, float) and rate]
    return bool(positive) and median(positive) < LEAST_PER_MEGABASE


def _parse_rate(text: str, per_base: bool) -> Value | None:
    rate = clinical.parse_per_megabase(text)
    if not isinstance(rate, float):  # a bound is a laboratory's, and so per megabase
        return rate
    if rate >= 0.1 if per_base else 0 < rate < LEAST_PER_MEGABASE / 10:
        raise ValueError("the column mixes mutations per base and per megabase")
    return round(rate * 1e6, 9) if per_base else rate
