"""A case to predict, and its values read as a table's cells would be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.report.quoting import printable
from lungtmb.slides.embeddings.encoder import is_embedding_file
from lungtmb.slides.formats import one_file_per_slide
from lungtmb.tables import tcga
from lungtmb.tables.records import CLINICAL_PARSERS, Value
from lungtmb.tables.settings import AS_WRITTEN, Reading
from lungtmb.tables.values import is_missing, parse_number, translator

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xls"}


@dataclass(frozen=True)
class GivenSlide:
    path: Path
    mpp: float | None


@dataclass(frozen=True)
class Case:
    case_id: str
    slides: list[GivenSlide]
    values: dict[str, Value]  # those that are known
    notices: list[str] = field(default_factory=list)
    embeddings: list[Path] = field(default_factory=list)
    named_after_file: bool = False  # so another patient's may have the same name
    refusal: str | None = None  # why its table rules out a score; it then has no files

    @property
    def paths(self) -> list[Path]:
        return [*(slide.path for slide in self.slides), *self.embeddings]

    def diagnostic_only(self) -> "Case":
        """Without the files that a study sets aside by their TCGA barcode, if any others remain."""
        aside = {path: why for path in self.paths if (why := tcga.slide_exclusion(path.name))}
        if len(aside) == len(set(self.paths)):
            return self
        told = [f"{printable(path.name)} is set aside: {why}." for path, why in aside.items()]
        return replace(
            self,
            slides=[slide for slide in self.slides if slide.path not in aside],
            embeddings=[path for path in self.embeddings if path not in aside],
            notices=[*self.notices, *told],
        )


def single_case(
    paths: Sequence[Path], mpp: float | None, case_id: str | int | None, values: dict[str, Value]
) -> Case:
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
    return Case(
        printable(name or files[0].stem), given, values, [], embeddings, named_after_file=not name
    ).diagnostic_only()


def parse_values(
    given: Mapping[str, object], declared: Sequence[str], reading: Reading = AS_WRITTEN
) -> dict[str, Value]:
    """Clinical values, and numbers for any of the model's `declared` features."""
    parsers = CLINICAL_PARSERS | dict.fromkeys(declared, parse_number)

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
