"""Gives each case one mutation count from any number of MAF files, read a line at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lungtmb.errors import InputError
from lungtmb.pipeline.files import visible_files
from lungtmb.tables.faults import Column, Faults
from lungtmb.tables.grids import HEADER_SEARCH_ROWS
from lungtmb.tables.names import MAF_NAMES
from lungtmb.tables.records import CaseTable, blank_records, set_aside_other_tumors, warn
from lungtmb.tables.register import Register, Row
from lungtmb.tables.settings import Reading, TableSettings
from lungtmb.tables.sheets import Cells, Sheet, locate
from lungtmb.tables.text import open_text
from lungtmb.tables.values import translator

MAX_MEGABYTES = 10_000
MAX_LINE_CHARACTERS = 1_000_000
SUFFIXES = (".maf", ".maf.gz")
FIELDS = {"aliquot", "variant_class"}  # a table that has these is a MAF
(ALIQUOT_HEADING,), (CLASS_HEADING,) = MAF_NAMES["aliquot"], MAF_NAMES["variant_class"]
FURTHER_ALIQUOT = "further aliquot of its case"

# As maftools divides them.
NON_SILENT = {
    *("missense_mutation", "nonsense_mutation", "nonstop_mutation", "splice_site"),
    *("frame_shift_del", "frame_shift_ins", "in_frame_del", "in_frame_ins"),
    "translation_start_site",
}
SILENT = {
    *("silent", "intron", "igr", "rna", "lincrna", "splice_region", "targeted_region"),
    *("3'utr", "5'utr", "3'flank", "5'flank", "de_novo_start_inframe", "de_novo_start_outofframe"),
    *("start_codon_snp", "start_codon_ins", "start_codon_del", "stop_codon_del", "stop_codon_ins"),
}
CLASSES = NON_SILENT | SILENT
PADDING = ' "\n\N{NO-BREAK SPACE}'


@dataclass(eq=False)
class Aliquots(Sheet):
    """A MAF as a table keyed by sample, where an aliquot has the row of its first variant."""

    variants: Counter[int] = field(default_factory=Counter)  # the non-silent ones
    # Each aliquot's variants of an unknown class, by row. They matter only if it is used.
    unclassified: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))


def maf_files(path: Path) -> list[Path]:
    """The MAF files in a folder at any depth, the file itself, or none if it is another table."""
    if not path.is_dir():
        return [path] if _is_maf(path) else []
    files = [file for file in visible_files(path) if file.name.lower().endswith(SUFFIXES)]
    if not files:
        raise InputError(f"{path}: is a folder, and holds no {' or '.join(SUFFIXES)} files")
    return files


def read_maf(path: Path, reading: Reading) -> Aliquots:
    """The aliquots of a MAF file, with the number of non-silent variants of each."""
    variants = _variants(path)
    if meanings := reading.meanings.get("variant_class"):
        meant = translator(meanings)
        variants = (
            (part, number, cells | {"variant_class": meant(cells["variant_class"])})
            for part, number, cells in variants
        )
    return _count(path.name, variants)


def aliquots_of(sheet: Sheet) -> Aliquots:
    """The aliquots of a MAF that was read as a table, such as a worksheet."""
    aliquots = _count(sheet.name, ((0, number, cells) for number, cells in sheet.rows.items()))
    aliquots.title, aliquots.notes = sheet.title, sheet.notes
    return aliquots


def count_by_case(
    mafs: Sequence[Aliquots], register: Register, settings: TableSettings
) -> CaseTable:
    """A table with the mutation count of each case.

    Aliquots are never added up: of a case's primary tumour, the first barcode counts.
    """
    faults = Faults()
    counted = [(row, maf) for maf in mafs for row in register.rows(maf, faults)]
    rows = [row for row, _ in counted]
    set_aside_other_tumors(rows, register)
    records = blank_records(rows, register)
    chosen: dict[str, tuple[Row, int]] = {}
    for row, maf in sorted(counted, key=lambda pair: pair[0].cells["sample"]):
        if row.set_aside or not row.case_id:
            continue
        barcode, variants = row.cells["sample"], maf.variants[row.number]
        first, first_variants = chosen.setdefault(row.case_id, (row, variants))
        if first.cells["sample"] != barcode:
            warn(
                f"Case {row.case_id} has several aliquots: {first.cells['sample']} "
                f"({first_variants}) is used, and {barcode} is not."
            )
            register.put_aside(row, FURTHER_ALIQUOT)
            continue
        for number, text in maf.unclassified[row.number].items():
            column = Column(maf.name, CLASS_HEADING, "variant_class")
            fault = "expected a MAF class, such as Missense_Mutation or Silent"
            faults.add_unreadable(column, number, text, fault)
        if first_variants != variants:
            fault = (
                f"{barcode} has {variants} non-silent variants, but {first_variants} from "
                f"{first.sheet.name}, row {first.number}. Keep one of them"
            )
            faults.add(row.column("sample"), row.number, barcode, fault)
        if settings.unit == "count" and (variants or settings.keeps_zeros):
            records[row.case_id]["mutation_count"] = variants
    faults.raise_any()

    for maf in mafs:
        if not maf.rows:
            warn(f"{maf.name} has no variants, so it names no case.")
    name = mafs[0].name if len(mafs) == 1 else f"{len(mafs)} MAF files"
    headers = {**mafs[0].headers, "mutation_count": CLASS_HEADING}
    named = {row.case_id for row in rows if row.case_id}
    return CaseTable(name, headers, {"count"}, records, named, from_maf=True)


def _is_maf(path: Path) -> bool:
    """By its name, or by its header: cBioPortal calls its MAF `data_mutations.txt`."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    with open_text(path) as file:
        lines = (file.readline(MAX_LINE_CHARACTERS) for _ in range(HEADER_SEARCH_ROWS))
        header = next((line for line in lines if not line.startswith("#")), "")
    return _places(header) is not None


def _count(name: str, variants: Iterable[tuple[int, int, Cells]]) -> Aliquots:
    """Each variant comes with its part of the file and its row. Parts are counted apart."""
    aliquots = Aliquots(name, dict.fromkeys(["case_id", "sample"], ALIQUOT_HEADING), {})
    first_rows: dict[tuple[int, str], int] = {}
    for part, number, cells in variants:
        barcode, effect = cells["aliquot"], cells["variant_class"].casefold()
        if (first := first_rows.setdefault((part, barcode), number)) == number:
            aliquots.rows[number] = {"case_id": barcode, "sample": barcode}
        if effect not in CLASSES:
            aliquots.unclassified[first][number] = cells["variant_class"]
        elif effect in NON_SILENT and cells.get("origin", "").casefold() != "germline":
            aliquots.variants[first] += 1
    return aliquots


def _variants(path: Path) -> Iterator[tuple[int, int, Cells]]:
    """Files joined end to end keep their own headers, each of which begins a part."""
    places, part = None, 0
    for number, line in _lines(path):
        if header := _places(line):
            places, part, last = header, part + 1, max(header.values())
            continue
        if places is None:
            break
        cells = line.split("\t", last + 1)
        if len(cells) <= last:
            raise InputError(f"{path.name}, row {number}: has fewer cells than the header")
        yield part, number, {name: cells[at].strip(PADDING) for name, at in places.items()}
    if places is None:
        raise InputError(
            f"{path.name}: a MAF begins with a tab-separated header "
            f"that has {ALIQUOT_HEADING} and {CLASS_HEADING}"
        )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Without comments and empty lines."""
    too_large = InputError(f"{path.name}: a MAF may hold at most {MAX_MEGABYTES:,} MB")
    with open_text(path) as file:
        if path.stat().st_size > MAX_MEGABYTES * 1e6:
            raise too_large
        characters = 0
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            if (characters := characters + len(line)) > MAX_MEGABYTES * 1e6:
                raise too_large
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path.name}, row {number}: reaches {MAX_LINE_CHARACTERS:,} characters, which "
                    "no row of a MAF does. Check the file's line endings"
                )
            if not line.isspace() and not line.startswith("#"):
                yield number, line


def _places(line: str) -> dict[str, int] | None:
    """Where the columns are, if the line is a header."""
    if "barcode" not in line.lower():  # spares every variant the search
        return None
    places = {field: first for field, (first, *_) in locate(line.split("\t"), MAF_NAMES).items()}
    return places if places.keys() >= FIELDS else None
