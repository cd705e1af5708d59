"""Opens a case's files of tile embeddings, and checks that they suit the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.pipeline.files import file_md5
from lungtmb.pipeline.names import distinct, safe_name
from lungtmb.prediction.inputs.case import Case
from lungtmb.prediction.model.description import Description
from lungtmb.report.quoting import printable
from lungtmb.slides.embeddings.encoder import embedding_name
from lungtmb.slides.embeddings.files import open_embeddings


@dataclass(frozen=True)
class OpenedEmbeddings:
    path: Path
    md5: str
    name: str  # of its file
    output_stem: str

    @property
    def map_files(self) -> list[str]:
        return [f"{self.output_stem}.attention.{suffix}" for suffix in ("png", "csv")]


def open_embedding_files(
    case: Case, model: Description, known_md5s: Mapping[Path, str]
) -> list[OpenedEmbeddings]:
    """In the order of the case's slides, if it has any. Raises `InputError`."""
    if case.embeddings and not model.encoder:
        raise InputError(f"{case.embeddings[0].name}: this model takes no tile embeddings")
    paths = _paired(case)
    stems = distinct(safe_name(printable(path.stem)) for path in paths)

    def opened(pair: tuple[Path, str]) -> OpenedEmbeddings:
        path, stem = pair
        with open_embeddings(path) as file:
            if file.encoder != model.encoder:
                raise InputError(
                    f"{path.name}: has {file.encoder}, but the model learnt from {model.encoder}; "
                    "encode the slide in that way"
                )
        md5 = known_md5s.get(path) or file_md5(path)
        return OpenedEmbeddings(path, md5, printable(path.name), stem)

    return each_or_all_faults(opened, zip(paths, stems, strict=True))


def _paired(case: Case) -> list[Path]:
    """By name, so that one patient's embeddings never join another's slides."""
    if not (case.slides and case.embeddings):
        return case.embeddings
    left, paired = list(case.embeddings), []
    for slide in case.slides:
        name = embedding_name(slide.path.name)
        named = [path for path in left if embedding_name(path.name) == name]
        if not named:
            raise InputError(f"{slide.path.name}: give {name} too, or no embeddings at all")
        paired.append(left.pop(left.index(named[0])))
    if left:
        raise InputError(f"{left[0].name}: give its slide too, or no slides at all")
    return paired
