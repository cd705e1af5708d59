"""Counts the non-silent variants of each aliquot in a MAF file, a line at a time."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lungtmb.errors import InputError
from lungtmb.tables.grids import HEADER_SEARCH_ROWS
from lungtmb.tables.sheets import locate
from lungtmb.tables.text import open_text

MAX_MEGABYTES = 10_000
MAX_LINE_CHARACTERS = 1_000_000
SUFFIXES = (".maf", ".maf.gz")
ALIQUOT_HEADING, EFFECT_HEADING = "Tumor_Sample_Barcode", "Variant_Classification"
_COLUMNS = {"aliquot": [ALIQUOT_HEADING], "effect": [EFFECT_HEADING], "origin": ["Mutation_Status"]}

# As maftools divides them.
_NON_SILENT = {
    *("missense_mutation", "nonsense_mutation", "nonstop_mutation", "splice_site"),
    *("frame_shift_del", "frame_shift_ins", "in_frame_del", "in_frame_ins"),
    "translation_start_site",
}
_SILENT = {
    *("silent", "intron", "igr", "rna", "lincrna", "splice_region", "targeted_region"),
    *("3'utr", "5'utr", "3'flank", "5'flank", "de_novo_start_inframe", "de_novo_start_outofframe"),
    *("start_codon_snp", "start_codon_ins", "start_codon_del", "stop_codon_del", "stop_codon_ins"),
}


class AliquotCount(NamedTuple):
    barcode: str
    variants: int
    place: str  # the file and row where it first appears


def is_maf(path: Path) -> bool:
    """By its name, or by its header: cBioPortal calls its MAF `data_mutations.txt`."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    with open_text(path, errors="replace") as file:
        lines = (file.readline(MAX_LINE_CHARACTERS) for _ in range(HEADER_SEARCH_ROWS))
        header = next((line for line in lines if not line.startswith("#")), "")
    return _places(header) is not None


def count_variants(path: Path) -> list[AliquotCount]:
    """Files joined end to end keep their own headers, and each part is counted apart."""
    places, part = None, 0
    counts: Counter[tuple[int, str]] = Counter()
    first_rows: dict[tuple[int, str], int] = {}
    unknown_effects: dict[str, int] = {}
    for number, line in _lines(path):
        if header := _places(line):
            places, part = header, part + 1
            continue
        if places is None:
            break
        last = max(places.values())
        cells = line.split("\t", last + 1)
        if len(cells) <= last:
            raise InputError(f"{path.name}, row {number}: has fewer cells than the header")
        row = {field: cells[place].strip(' "\n') for field, place in places.items()}
        effect, aliquot = row["effect"].casefold(), (part, row["aliquot"])
        if effect not in _NON_SILENT and effect not in _SILENT:
            unknown_effects.setdefault(row["effect"], number)
        counts[aliquot] += effect in _NON_SILENT and row.get("origin", "").casefold() != "germline"
        first_rows.setdefault(aliquot, number)
    if places is None:
        raise InputError(
            f"{path.name}: a MAF begins with a tab-separated header "
            f"that has {ALIQUOT_HEADING} and {EFFECT_HEADING}"
        )
    if unknown_effects:
        raise InputError(
            *(
                f"{path.name}, row {number}, column {EFFECT_HEADING}: {effect!r}: "
                "expected a MAF class, such as Missense_Mutation or Silent"
                for effect, number in unknown_effects.items()
            )
        )
    return [
        AliquotCount(aliquot[1], variants, f"{path.name}, row {first_rows[aliquot]}")
        for aliquot, variants in counts.items()
    ]


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Without comments and empty lines. Only ASCII columns are used, so any encoding will do."""
    too_large = InputError(f"{path.name}: a MAF may hold at most {MAX_MEGABYTES:,} MB")
    with open_text(path, errors="replace") as file:
        if path.stat().st_size > MAX_MEGABYTES * 1e6:
            raise too_large
        characters = 0
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            if (characters := characters + len(line)) > MAX_MEGABYTES * 1e6:
                raise too_large
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path.name}, row {number}: reaches {MAX_LINE_CHARACTERS:,} characters"
                )
            if not line.isspace() and not line.startswith("#"):
                yield number, line


def _places(line: str) -> dict[str, int] | None:
    """Where the columns are, if the line is a header."""
    if "barcode" not in line.lower():  # spares every variant the search
        return None
    places = {field: first for field, (first, *_) in locate(line.split("\t"), _COLUMNS).items()}
    return places if {"aliquot", "effect"} <= places.keys() else None
