"""Gives each case one mutation count from any number of MAF files."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables import maf, tcga
from lungtmb.tables.clinical import parse_name
from lungtmb.tables.maf import AliquotCount
from lungtmb.tables.records import CaseTable, Records, outcome_field
from lungtmb.tables.settings import TableSettings
from lungtmb.tables.values import is_missing

# Logged, so that both `lungtmb cohort` and the pipeline show it.
_warn = logging.getLogger(__name__).warning


def maf_files(path: Path) -> list[Path]:
    """Those in a folder at any depth, the file itself, or none if it is another table."""
    if not path.is_dir():
        return [path] if maf.is_maf(path) else []
    files = [file for file in path.rglob("[!.]*") if file.name.lower().endswith(maf.SUFFIXES)]
    if not files:
        raise InputError(f"{path}: is a folder, and holds no {' or '.join(maf.SUFFIXES)} files")
    return sorted(files)


def read_mafs(paths: Sequence[Path], settings: TableSettings) -> CaseTable:
    """Aliquots are never added up: of a case's primary tumour, the first barcode counts."""
    by_file = each_or_all_faults(maf.count_variants, paths)
    records: Records = {}
    chosen: dict[str, AliquotCount] = {}

    def add(aliquot: AliquotCount) -> None:
        case_id = _case_id(aliquot)
        record = records.setdefault(case_id, {})
        if site := tcga.site_of(case_id):
            record["site"] = site
        if tcga.is_other_sample(aliquot.barcode):
            return
        first = chosen.setdefault(case_id, aliquot)
        if first.barcode == aliquot.barcode and first.variants != aliquot.variants:
            raise InputError(
                f"{aliquot.place}: {aliquot.barcode} has {aliquot.variants} non-silent variants, "
                f"but {first.variants} from {first.place}. Keep one of them"
            )
        if first.barcode != aliquot.barcode:
            _warn(f"{first.barcode} ({first.variants}) is used, and {aliquot.barcode} is not.")
        elif settings.unit == "count" and (aliquot.variants or settings.keeps_zeros):
            record["mutation_count"] = aliquot.variants

    each_or_all_faults(add, sorted(chain(*by_file)))
    for path, aliquots in zip(paths, by_file, strict=True):
        if not aliquots:
            _warn(f"{path.name} has no variants, so it names no case.")
    if outcome_field(settings) == "mutation_count":
        _warn("Counts from MAF files need their own thresholds: 323 and 200 suit cBioPortal's.")
    name = paths[0].name if len(paths) == 1 else f"{len(paths)} MAF files"
    headers = {"case_id": maf.ALIQUOT_HEADING, "mutation_count": maf.EFFECT_HEADING}
    return CaseTable(name, headers, {"count"}, records, from_maf=True)


def _case_id(aliquot: AliquotCount) -> str:
    try:
        if is_missing(aliquot.barcode):
            raise ValueError("every variant needs a sample")
        return tcga.case_of(aliquot.barcode) or parse_name(aliquot.barcode)
    except ValueError as error:
        raise InputError(
            f"{aliquot.place}, column {maf.ALIQUOT_HEADING}: {aliquot.barcode!r}: {error}"
        ) from error
