"""A case to predict: its values, and its files as far as they are known before decoding."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from lungtmb.cohort.inventory import parts_of
from lungtmb.cohort.slide_table import check_barcode, overridden_mpp
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.pipeline.checksums import joined_md5
from lungtmb.pipeline.files import distinct, file_md5, safe_name
from lungtmb.report.quoting import printable
from lungtmb.slides.embeddings.encoder import embedding_name, is_embedding_file
from lungtmb.slides.formats import one_file_per_slide
from lungtmb.slides.reading.header import gdc_header_fault, open_given_slide
from lungtmb.slides.reading.opening import open_file
from lungtmb.slides.reading.reader import SlideFile
from lungtmb.synthetic.scanner import MARK
from lungtmb.tables import tcga
from lungtmb.tables.records import CLINICAL_PARSERS, Value
from lungtmb.tables.settings import AS_WRITTEN, Reading
from lungtmb.tables.values import is_missing, parse_level, parse_number, translator

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xls"}


class NamedPath(NamedTuple):
    """A file or folder of embeddings, and its encoder's name in the model if the user gave that."""

    encoder: str | None
    path: Path


@dataclass(frozen=True)
class GivenSlide:
    """A slide's file, and the scale in µm/px if the user gave one."""

    path: Path
    mpp: float | None


@dataclass(frozen=True)
class Case:
    """One patient's files and values, as the user gave them."""

    case_id: str
    slides: list[GivenSlide]
    values: dict[str, Value]  # those that are known
    notices: list[str] = field(default_factory=list)
    embeddings: list[Path] = field(default_factory=list)
    named_after_file: bool = False  # so another patient's may have the same name
    refusal: str | None = None  # why its table rules out a score; it then has no files
    encoder_of: dict[Path, str] = field(default_factory=dict)  # where the user named a file's

    @property
    def paths(self) -> list[Path]:
        """The files of its slides, then those of its tile embeddings."""
        return [*(slide.path for slide in self.slides), *self.embeddings]

    def diagnostic_only(self) -> "Case":
        """The case without the files that a study would set aside, if any others remain."""
        # By this name, so that a slide's embeddings go with it.
        faults = {embedding_name(s.path.name): gdc_header_fault(s.path, s.mpp) for s in self.slides}
        aside = {
            path: why
            for path in self.paths
            if (why := tcga.slide_exclusion(path.name) or faults.get(embedding_name(path.name)))
        }
        if len(aside) == len(set(self.paths)):
            return self
        told = [f"{printable(path.name)} is set aside: {why}." for path, why in aside.items()]
        return replace(
            self,
            slides=[slide for slide in self.slides if slide.path not in aside],
            embeddings=[path for path in self.embeddings if path not in aside],
            notices=[*self.notices, *told],
        )


@dataclass(frozen=True)
class OpenedSlide:
    """A slide that can be read, with its checksum and the stem of its output files."""

    file: SlideFile
    name: str  # of its file
    output_stem: str
    file_size_px: tuple[int, int]
    synthetic: bool  # it carries the generator's mark
    overridden_mpp: float | None  # what the file states, if the user's scale is far from that


def single_case(
    paths: Sequence[Path],
    mpp: float | None,
    case_id: str | int | None,
    values: dict[str, Value],
    named: Sequence[NamedPath] = (),
) -> Case:
    """The case of these slides and embeddings, by default named after its first file.

    `named` has further files of embeddings.
    """
    for _, path in named:
        if not is_embedding_file(path.name):
            raise InputError(f"{path}: not a file of embeddings. A folder goes with `--cases`")
    paths = [*paths, *(path for _, path in named)]
    if tables := [path.name for path in paths if path.suffix.lower() in TABLE_SUFFIXES]:
        raise InputError(f"{tables[0]}: a table of cases goes after `--cases`")
    if not paths and not values:
        raise InputError("Give a case's slides or its clinical values, or a table after `--cases`.")
    embeddings = sorted(path for path in paths if is_embedding_file(path.name))
    slides = one_file_per_slide(path for path in paths if path not in embeddings)
    files = slides or embeddings
    name = "" if case_id is None else str(case_id)
    name = name or (tcga.case_of(files[0].name) if files else "case") or ""
    given = [GivenSlide(path, mpp) for path in slides]
    case = Case(printable(name or files[0].stem), given, values, [], embeddings, not name)
    return replace(case, encoder_of={path: of for of, path in named if of}).diagnostic_only()


def parse_values(
    given: Mapping[str, object],
    declared: Sequence[str],
    reading: Reading = AS_WRITTEN,
    categories: Collection[str] = (),
) -> dict[str, Value]:
    """The known ones among clinical values and the model's `declared` features, parsed.

    Those features are numbers, but for `categories`. Raises `InputError` with every name or
    value that cannot be read.
    """
    parsers = CLINICAL_PARSERS | {
        name: parse_level if name in categories else parse_number for name in declared
    }

    def parse(name: str) -> tuple[str, Value | None]:
        if name not in parsers:
            raise InputError(f"{name}: the model takes no such value, only {', '.join(parsers)}")
        text = "" if given[name] is None else str(given[name]).strip()
        text = translator(reading.meanings.get(name, {}))(text)
        try:
            return name, None if is_missing(text) else parsers[name](text)
        except ValueError as error:
            raise InputError(f"{name} {text!r}: {error}") from error

    return {name: value for name, value in each_or_all_faults(parse, given) if value is not None}


def open_slides(case: Case, known_md5s: Mapping[Path, str]) -> list[OpenedSlide]:
    """The case's slides, checked but not decoded. Raises `InputError` with all their faults."""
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
        slide = open_given_slide(given.path, given.mpp)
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
