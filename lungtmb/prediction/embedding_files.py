"""Finds a case's files of imported embeddings, and the encoder and slide that each belongs to."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lungtmb.cohort.embedding_table import EmbeddingIndex
from lungtmb.cohort.settings import EMBEDDINGS
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.pipeline.files import distinct, file_md5, safe_name, visible_files
from lungtmb.prediction.case import Case, NamedPath, OpenedSlide
from lungtmb.prediction.description import Description
from lungtmb.report.quoting import printable
from lungtmb.report.wording import listed
from lungtmb.settings import NAME
from lungtmb.slides.embeddings.encoder import (
    embedding_name,
    is_embedding_file,
    without_bare_copies,
)
from lungtmb.slides.embeddings.files import open_embeddings

# Files or folders. Each may follow its encoder's name, as in "titan=features" or {"titan": path}.
GivenEmbeddings = str | Path | Iterable[str | Path] | Mapping[str, str | Path] | None


@dataclass(frozen=True)
class OpenedEmbeddings:
    """The file that gives one encoder a slide's vectors: embeddings, or the slide itself."""

    path: Path
    md5: str
    name: str  # of its file
    output_stem: str
    encoder: str  # by its name in the model
    slide: int | None  # its place among the case's slides, if there are any

    @property
    def map_files(self) -> list[str]:
        """The names of its attention maps: the picture, then the table."""
        stem = self.output_stem + ("" if self.encoder == EMBEDDINGS else f".{self.encoder}")
        return [f"{stem}.attention.{suffix}" for suffix in ("png", "csv")]


def named_paths(given: GivenEmbeddings) -> list[NamedPath]:
    """Each path, with the name of its encoder if the user gave one."""

    def parsed(text: str | Path) -> NamedPath:
        name, mark, path = str(text).partition("=")
        is_named = mark and re.fullmatch(NAME, name) and not Path(text).exists()
        return NamedPath(name, Path(path).expanduser()) if is_named else NamedPath(None, Path(text))

    if isinstance(given, Mapping):
        return [NamedPath(name, Path(path)) for name, path in given.items()]
    texts = [given] if isinstance(given, str | Path) else given or []
    return [parsed(text) for text in texts if text]


def embedding_files(folder: Path) -> list[Path]:
    """The files of embeddings at any depth of a folder."""
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder of embeddings")
    return without_bare_copies([f for f in visible_files(folder) if is_embedding_file(f.name)])


def folders_by_encoder(folders: Sequence[NamedPath], model: Description) -> dict[str, Path]:
    """Each folder under the name of its encoder. Raises `InputError` if that is in doubt."""
    found: dict[str, Path] = {}
    for name, folder in folders:
        _refuse_unless_imported(name, str(folder), model)
        files, only = embedding_files(folder), list(model.imported)
        if not (name or files or len(only) == 1):
            raise InputError(f"{folder}: holds no files of embeddings")
        name = name or (only[0] if len(only) == 1 else _encoder_of(files[0], None, model))
        for other, earlier in found.items():
            if other == name or earlier.samefile(folder):
                raise InputError(
                    f"{earlier} is given for {other}, and {folder} for {name}. "
                    "Give each encoder one folder of its own"
                )
        found[name] = folder
    return found


def with_embeddings(
    cases: Sequence[Case], folders: Mapping[str, Path], model: Description
) -> list[Case]:
    """The cases, with their files of embeddings set apart from their slides.

    A row may name such a file itself, or else `folders` have them. As in a study, a named encoder
    goes without the slides that its folder lacks.
    """
    indexes = {
        n: EmbeddingIndex(map(Path.as_posix, embedding_files(f))) for n, f in folders.items()
    }

    def file_of(path: Path, encoder: str) -> Path | None:
        if len(matches := indexes[encoder].matches(path.as_posix())) > 1:
            raise InputError(f"{path.name}: several files match; name one encoder's features")
        expected = None if model.encoders else folders[encoder] / embedding_name(path.name)
        return Path(matches[0]) if matches else expected

    def divided(case: Case) -> Case:
        slides = [each for each in case.slides if not is_embedding_file(each.path.name)]
        if not folders:
            own = [each.path for each in case.slides if each not in slides]
            return replace(case, slides=slides, embeddings=own)
        found = {(each.path, n): file_of(each.path, n) for n in folders for each in case.slides}
        files = {file: encoder for (_, encoder), file in found.items() if file}
        notices = [
            f"The folder of {encoder} has no file for {printable(path.name)}."
            for (path, encoder), file in found.items()
            if not file
        ]
        # Slides that no model reads need not be at hand. If they are, they can refuse the case.
        is_opened = model.reads_pixels or model.computed or all(s.path.exists() for s in slides)
        return replace(
            case,
            slides=slides if is_opened else [],
            embeddings=list(files),
            encoder_of=files,
            notices=[*case.notices, *notices],
        )

    cases = each_or_all_faults(divided, cases)
    used = {encoder for case in cases for encoder in case.encoder_of.values()}
    if (unused := [name for name in folders if name not in used]) and model.encoders:
        raise InputError(f"{folders[unused[0]]}: no file is named after one of the cases' slides")
    return cases


def open_embedding_files(
    case: Case, model: Description, known_md5s: Mapping[Path, str]
) -> list[OpenedEmbeddings]:
    """The case's files of embeddings, by encoder and then in the order of any slides.

    Raises `InputError` if one lacks its slide, or is not from one of the model's encoders.
    """
    for path in case.embeddings:
        _refuse_unless_imported(case.encoder_of.get(path), path.name, model)
    names = each_or_all_faults(
        lambda path: _encoder_of(path, case.encoder_of.get(path), model), case.embeddings
    )
    opened = []
    for encoder in filter(names.__contains__, model.imported):
        own = [path for path, name in zip(case.embeddings, names, strict=True) if name == encoder]
        pairs = _paired(case, own, needs_all=not model.encoders)
        stems = distinct(safe_name(printable(path.stem)) for _, path in pairs)
        for (slide, path), stem in zip(pairs, stems, strict=True):
            md5 = known_md5s.get(path) or file_md5(path)
            opened.append(OpenedEmbeddings(path, md5, printable(path.name), stem, encoder, slide))
    return opened


def slides_to_encode(slides: Sequence[OpenedSlide], model: Description) -> list[OpenedEmbeddings]:
    """Each slide once for each encoder that the model runs itself."""
    return [
        OpenedEmbeddings(each.file.path, each.file.md5, each.name, each.output_stem, encoder, place)
        for encoder in model.computed
        for place, each in enumerate(slides)
    ]


def _refuse_unless_imported(name: str | None, place: str, model: Description) -> None:
    if name in model.computed or (model.computed and not model.imported):
        raise InputError(
            f"{place}: the model runs {name or listed(model.computed)} itself. "
            "Give the slides instead"
        )
    if not model.imported:
        raise InputError(
            f"{place}: this model was not trained on tile embeddings. Give the slides instead"
        )
    if name and name not in model.imported:
        raise InputError(f"{place}: the model imports no {name}, only {listed(model.imported)}")


def _encoder_of(path: Path, name: str | None, model: Description) -> str:
    """The one imported encoder that can have made a file. It never guesses between two."""
    with open_embeddings(path) as file:
        found = file.encoder
    candidates = {name: model.imported[name]} if name else model.imported
    matches = [each for each, encoder in candidates.items() if encoder == found]
    if not matches:
        learnt = " and ".join(
            str(encoder) if each == EMBEDDINGS else f"{encoder} ({each})"
            for each, encoder in candidates.items()
        )
        raise InputError(
            f"{path.name}: has {found}, but the model learnt from {learnt}; "
            "encode the slide in that way"
        )
    if len(matches) > 1:
        raise InputError(
            f"{path.name}: nothing in it tells whether it is from {' or '.join(matches)}. "
            f"Say which, as in `--embeddings {matches[0]}=PATH`"
        )
    return matches[0]


def _paired(case: Case, files: Sequence[Path], needs_all: bool) -> list[tuple[int | None, Path]]:
    """One encoder's files after their slides' places, by name, so that no two patients' join."""
    if not case.slides:
        return [(None, path) for path in files]
    left, paired = list(files), list[tuple[int | None, Path]]()
    for place, slide in enumerate(case.slides):
        name = embedding_name(slide.path.name)
        if named := [path for path in left if embedding_name(path.name) == name]:
            paired.append((place, left.pop(left.index(named[0]))))
        elif needs_all:
            raise InputError(f"{slide.path.name}: give {name} too, or no embeddings at all")
    if left:
        raise InputError(f"{left[0].name}: give its slide too, or no slides at all")
    return paired
