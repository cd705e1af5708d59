"""The list of slides, in the form that `gdc-client download -m` takes."""

import hashlib
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.tables import tcga
from lungtmb.tables.sheets import read_sheet

HEADINGS = {
    "file_id": "id",
    "file_name": "filename",
    "md5sum": "md5",
    "file_size": "size",
    "state": "state",
}


class RemoteSlide(BaseModel, frozen=True):
    """A file as the GDC describes it. The patterns keep its ID and name safe in a path."""

    file_id: str = Field(pattern=r"^[\w-]+$")
    file_name: str = Field(pattern=r"^\w[\w .-]*$")
    md5sum: str = Field(pattern=r"^[0-9a-f]{32}$")
    file_size: int = Field(gt=0)  # in bytes
    state: str = ""


def manifest_rows(slides: list[RemoteSlide]) -> list[dict[str, object]]:
    """A row for each slide, under the headings of a GDC manifest."""
    return [{HEADINGS[field]: value for field, value in slide} for slide in slides]


def read_remote_slides(path: Path) -> list[RemoteSlide]:
    """The slides that a manifest lists. Raises `InputError` with every faulty row."""
    sheet = read_sheet(path, {field: [name] for field, name in HEADINGS.items()}, key="file_name")

    def slide_in(row: int) -> RemoteSlide:
        try:
            return RemoteSlide(**sheet.rows[row])
        except ValidationError as error:
            fault = error.errors()[0]
            heading = HEADINGS[str(fault["loc"][0])]
            raise InputError(f"{path}, row {row}, column {heading}: {fault['msg']}") from error

    return each_or_all_faults(slide_in, sheet.rows)


def of_first_cases(slides: list[RemoteSlide], cases: int | None) -> list[RemoteSlide]:
    """Every slide of so many cases. A hash orders the cases, because barcodes sort by site."""

    def rank(slide: RemoteSlide) -> bytes:
        return hashlib.sha256(str(tcga.case_of(slide.file_name)).encode()).digest()

    chosen = set(sorted(set(map(rank, slides)))[:cases])
    return sorted((slide for slide in slides if rank(slide) in chosen), key=rank)
