"""Faults that show only once every table has been read."""

import re
from collections.abc import Iterator, Sequence

from lungtmb.tables.faults import capped
from lungtmb.tables.records import BURDEN_COLUMN, CaseTable, Value
from lungtmb.tables.register import Register
from lungtmb.tables.settings import Reading, TableSettings
from lungtmb.tables.sheets import is_named
from lungtmb.tables.spelling import loose_id

_PART_OF_LUNG = re.compile(r"[rl][uml]l|(left|right)( lung)?|lung|.*\blobe\b.*", re.IGNORECASE)


def faults_of_tables(
    tables: Sequence[CaseTable], settings: TableSettings, register: Register
) -> list[str]:
    return [
        *absent_columns(tables, settings),
        *_wrong_unit(tables, settings),
        *_anatomical_sites(tables, settings),
        *_mixed_counts(tables),
        *capped(respelt_ids(tables, register)),
        *capped(_unlinked_samples(tables, register)),
        *capped(_disputed_sides(tables)),
    ]


def absent_columns(tables: Sequence[CaseTable], settings: Reading) -> Iterator[str]:
    for field, name in settings.headings.items():
        if not any(is_named(table.headers.get(field, ""), [name]) for table in tables):
            files = ", ".join(table.name for table in tables)
            yield f"{files}: no column is named {name!r}, the name given for {field}"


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
    """Or whole lobes would be held out, and reported as unseen hospitals."""
    for table in tables:
        if "site" in settings.columns or not is_named(table.headers.get("site", ""), ["site"]):
            continue
        sites = (str(record.get("site", "")) for record in table.records.values())
        if part := next(filter(_PART_OF_LUNG.fullmatch, sites), None):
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


def respelt_ids(tables: Sequence[CaseTable], register: Register) -> Iterator[str]:
    """IDs that fail to join only because a spreadsheet dropped zeros, or by their capitals."""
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
    """The first table does not win here, as a test case could end up in training."""
    first_sides: dict[str, tuple[Value, str]] = {}
    for table in tables:
        for case_id, record in table.records.items():
            if (side := record.get("split")) is None:
                continue
            first_side, first_file = first_sides.setdefault(case_id, (side, table.name))
            if side != first_side:
                yield f"{table.name}: case {case_id} is {side}, but not in {first_file}. Pick one"
