"""What TCGA's barcodes say, and the GDC's list of files."""

import re
from pathlib import Path

from lungtmb.tables.sheets import read_sheet

BARCODE = re.compile(
    r"(?P<case>TCGA-[A-Z0-9]{2}-[A-Z0-9]{4})(?![A-Z0-9])"
    r"(-(?P<sample_type>\d\d)[A-Z]?(-[A-Z0-9]{2}-(?P<slide_type>[A-Z]{2}))?)?",
    re.IGNORECASE,
)
PRIMARY_TUMOUR = "01"
FROZEN_SECTIONS = {"TS", "BS", "MS"}


def case_of(name: str) -> str | None:
    """The patient barcode at the start of a TCGA sample or file name."""
    barcode = BARCODE.match(name)
    return barcode["case"].upper() if barcode else None


def site_of(case_id: str) -> str | None:
    """The code of the tissue source site in a TCGA barcode."""
    case = case_of(case_id)
    return case.split("-")[1] if case else None


def sample_code(name: str) -> str | None:
    """The two digits by which a barcode gives the type of its sample."""
    barcode = BARCODE.match(name)
    return barcode["sample_type"] if barcode else None


def slide_exclusion(file_name: str) -> str | None:
    """Why a TCGA slide is not a diagnostic slide of a primary tumour, if its name says so."""
    if sample_code(file_name) not in {None, PRIMARY_TUMOUR}:
        return "not a primary tumour"
    barcode = BARCODE.match(file_name)
    slide_type = barcode["slide_type"] if barcode else None
    if slide_type is None or slide_type.upper() == "DX":
        return None
    return "frozen section" if slide_type.upper() in FROZEN_SECTIONS else "not a diagnostic slide"


def read_manifest(path: Path) -> dict[str, str]:
    """The MD5 of each file in a GDC manifest, by its name. It is "" if the manifest has none."""
    rows = read_sheet(path, {"file": ["filename"], "md5": ["md5"]}, key="file").rows
    return {row["file"]: row.get("md5", "").lower() for row in rows.values() if row["file"]}
