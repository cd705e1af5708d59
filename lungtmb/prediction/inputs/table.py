"""Reads a table of cases to predict, with the readers of a study's own tables."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lungtmb.cohort.clinical import CLINICAL
from lungtmb.cohort.embedding_table import EmbeddingIndex
from lungtmb.cohort.feature_tables import read_feature_tables
from lungtmb.cohort.inventory import visible_files
from lungtmb.cohort.settings import DECLARED_MARK, FeatureTable
from lungtmb.cohort.slide_list import COLUMNS, Entry, listed_file, read_slide_list
from lungtmb.cohort.slide_table import SlideIndex, check_barcode
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.prediction.inputs.case import Case, GivenSlide
from lungtmb.prediction.model.description import Description
from lungtmb.slides.embeddings.encoder import (
    EMBEDDING_SUFFIXES,
    embedding_name,
    is_embedding_file,
    without_bare_copies,
)
from lungtmb.slides.formats import SLIDE_SUFFIXES
from lungtmb.tables.cases import join_tables
from lungtmb.tables.names import COLUMN_NAMES
from lungtmb.tables.records import Value, read_clinical
from lungtmb.tables.sheets import read_sheet
from lungtmb.tables.spelling import refuse_respelt_cases


def read_case_table(
    path: Path, tables: Sequence[Path], folder: Path | None, mpp: float | None, model: Description
) -> list[Case]:
    """`path` says which cases there are. A value comes from the first table that has it."""
    clinical = each_or_all_faults(read_clinical, [path, *tables])
    if "slide" in read_sheet(path, COLUMN_NAMES | {"slide": COLUMNS["slide"]}, "case_id"):
        slides = _slides_by_case(path, folder, mpp)
    elif model.networks:  # or a misspelt heading would pass for cases without slides
        raise InputError(f"{path.name}: has no column of slide files. Head it with 'slide'")
    else:
        slides = {case_id: [] for case_id in clinical[0].records}
    if not slides:
        raise InputError(f"{path.name}: has no case to predict")
    known = {case_id for table in clinical[1:] for case_id in table.records}
    refuse_respelt_cases(path.name, slides, known)

    joined, conflicts = join_tables(clinical)
    frames = [joined.set_index("case_id")[CLINICAL]]
    frames += [_read_declared(each, model.declared_features, slides) for each in [path, *tables]]
    values: dict[str, dict[str, Value]] = defaultdict(dict)
    for frame in reversed(frames):
        for case_id, row in frame.to_dict("index").items():
            values[case_id] |= {name: value for name, value in row.items() if pd.notna(value)}
    notices = defaultdict(list)
    for each in conflicts.itertuples():
        notices[each.case_id].append(
            f"The {each.field} is {each.kept_value} in {each.kept_file}, which was used, "
            f"and {each.other_value} in {each.other_file}."
        )
    return [Case(name, slides[name], values[name], notices[name]) for name in slides]


def with_embeddings(cases: Sequence[Case], folder: Path | None, model: Description) -> list[Case]:
    """Sets apart the rows that name files of embeddings. `folder` has one for every row."""
    if folder and not model.encoder:
        raise InputError(f"{folder}: this model takes no tile embeddings")
    if folder and not folder.is_dir():
        raise InputError(f"{folder}: not a folder of embeddings")
    files = without_bare_copies([Path(name) for name in _files_in(folder, EMBEDDING_SUFFIXES)])
    index = EmbeddingIndex(file.as_posix() for file in files)

    def file_of(path: Path) -> Path:
        if not folder:
            return path
        if len(matches := index.matches(path.as_posix())) > 1:
            raise InputError(f"{path.name}: several files match; name one encoder's features")
        return Path(matches[0]) if matches else folder / embedding_name(path.name)

    def divided(case: Case) -> Case:
        slides = [each for each in case.slides if not is_embedding_file(each.path.name)]
        rows = [each for each in case.slides if folder or each not in slides]
        files = [file_of(each.path) for each in rows]
        needless = folder and not model.reads_pixels  # so the slides need not be at hand
        return replace(case, slides=[] if needless else slides, embeddings=files)

    return each_or_all_faults(divided, cases)


def _slides_by_case(
    path: Path, folder: Path | None, mpp: float | None
) -> dict[str, list[GivenSlide]]:
    if folder and not folder.is_dir():
        raise InputError(f"{folder}: not a folder of slides")
    index, slides = SlideIndex(_files_in(folder, SLIDE_SUFFIXES)), defaultdict(list)

    def add(entry: Entry) -> None:
        case_id = entry.case_of(Path(entry.slide))
        if not case_id:
            raise InputError(f"{entry.place}: its case is unknown; give it under `case_id`")
        file = folder / entry.slide if folder else listed_file(path, entry)
        if (matches := index.matches([file.as_posix()], entry.slide)) and not file.exists():
            if len(matches) > 1:
                raise InputError(
                    f"{entry.place}: several slides match {entry.slide!r}; add its folder"
                )
            file = Path(matches[0])
        try:
            check_barcode(case_id, file)
        except InputError as error:
            raise InputError(f"{entry.place}: {error.problems[0]}") from error
        slides[case_id].append(GivenSlide(file, mpp if entry.mpp is None else entry.mpp))

    each_or_all_faults(add, [entry for entry in read_slide_list(path) if not entry.exclude])
    return dict(slides)


def _files_in(folder: Path | None, suffixes: Collection[str]) -> list[str]:
    files = visible_files(folder) if folder else []
    return [path.as_posix() for path in files if path.suffix.lower() in suffixes]


def _read_declared(path: Path, declared: Sequence[str], cases: Collection[str]) -> pd.DataFrame:
    """A column is headed `<block>.<column>`, or `<column>` where that is enough."""
    short = [name.partition(DECLARED_MARK)[2] for name in declared]
    headings = {
        name: [name, column] if short.count(column) == 1 else [name]
        for name, column in zip(declared, short, strict=True)
    }
    sheet = read_sheet(path, {"case_id": COLUMN_NAMES["case_id"], **headings}, "case_id")
    found = [name for name in declared if name in sheet and any(sheet[name])]
    if not found:
        return pd.DataFrame()
    table = FeatureTable(file=path.name, columns=[sheet.attrs["headers"][name] for name in found])
    features = read_feature_tables(path.parent, {"given": table}, None, cases)
    return features.set_index("case_id").set_axis(found, axis="columns")
