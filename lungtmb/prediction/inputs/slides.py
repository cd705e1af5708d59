"""Opens a case's slides and finds what can be known of them before any pixel is decoded."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from lungtmb.cohort.inventory import parts_of
from lungtmb.cohort.slide_table import check_barcode, overridden_mpp
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.pipeline.checksums import joined_md5
from lungtmb.pipeline.files import file_md5
from lungtmb.pipeline.names import distinct, safe_name
from lungtmb.prediction.inputs.case import Case, GivenSlide
from lungtmb.report.quoting import printable
from lungtmb.slides.reading.opening import open_file
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.synthetic.scanner import MARK
from lungtmb.tables import tcga


@dataclass(frozen=True)
class OpenedSlide:
    file: SlideFile
    name: str  # of its file
    output_stem: str
    file_size_px: tuple[int, int]
    synthetic: bool  # it carries the generator's mark
    overridden_mpp: float | None  # what the file states, if the user's scale is far from that


def open_slides(case: Case, known_md5s: Mapping[Path, str]) -> list[OpenedSlide]:
    """Raises `InputError` with the faults of all of them."""
    if len(patients := {tcga.case_of(path.name) for path in case.paths} - {None}) > 1:
        raise InputError(
            f"These slides are of {len(patients)} patients. Give one case's slides, "
            "or a table after `--cases` with the case of each."
        )
    each_or_all_faults(lambda path: check_barcode(case.case_id, path), case.paths)
    stems = distinct(safe_name(printable(slide.path.stem)) for slide in case.slides)
    pairs = zip(case.slides, stems, strict=True)
    slides = each_or_all_faults(lambda pair: _open(*pair, known_md5s), pairs)
    for first, second in combinations(slides, 2):
        if first.file.md5 == second.file.md5:
            raise InputError(f"{second.name}: the same slide as {first.name}; give it only once")
    return slides


def _open(given: GivenSlide, output_stem: str, known_md5s: Mapping[Path, str]) -> OpenedSlide:
    try:
        slide = Slide(given.path, given.mpp)
        md5 = joined_md5(known_md5s.get(part) or file_md5(part) for part in parts_of(given.path))
    except OSError as error:
        raise InputError(f"{given.path.name}: cannot be read: {error.strerror}") from error
    with open_file(given.path) as file:
        synthetic = MARK in file.properties.get("openslide.comment", "")
    return OpenedSlide(
        SlideFile(given.path, md5, slide.mpp),
        printable(given.path.name),
        output_stem,
        (slide.file_width, slide.file_height),
        synthetic,
        overridden_mpp(given.path, given.mpp),
    )
