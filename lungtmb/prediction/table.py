"""Reads a table of cases to predict, with the readers of a study's own tables."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from lungtmb.cohort.embedding_table import stand_ins
from lungtmb.cohort.feature_tables import read_features
from lungtmb.cohort.settings import CLINICAL, DECLARED_MARK
from lungtmb.cohort.slide_list import COLUMNS, EXCLUDED, Entry, listed_file, slide_entries
from lungtmb.cohort.slide_table import SlideIndex, check_barcode
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.pipeline.files import visible_files
from lungtmb.prediction.case import Case, GivenSlide, NamedPath
from lungtmb.prediction.description import Description
from lungtmb.prediction.embedding_files import (
    GivenEmbeddings,
    embedding_files,
    folders_by_encoder,
    named_paths,
    with_embeddings,
)
from lungtmb.slides.formats import SLIDE_SUFFIXES, bare_name, one_file_per_slide
from lungtmb.tables import tcga
from lungtmb.tables.cases import absent_columns, join_tables
from lungtmb.tables.faults import composed, refuse_respelt_cases
from lungtmb.tables.names import COLUMN_NAMES
from lungtmb.tables.records import read_clinical, warn
from lungtmb.tables.register import NOT_A_CASE, Register, tally
from lungtmb.tables.sample_types import NOT_PRIMARY
from lungtmb.tables.settings import AS_WRITTEN, Reading
from lungtmb.tables.sheets import Columns, Sheet, read_sheets

ALL_EXCLUDED = "Every row of this case is excluded in the table of cases."
NO_FILE = "The folder has no diagnostic slide or embeddings named after this case."


@dataclass(frozen=True)
class CaseFiles:
    """Where a user's cases are."""

    cases: Path  # the table that lists them
    tables: Sequence[Path] = ()  # with further values; the first to have a value wins
    slides: Path | None = None  # their folder; by default the table's
    embeddings: Sequence[NamedPath] = ()  # for each encoder, a folder with a file for each slide
    mpp: float | None = None  # serves rows that give no scale

    @classmethod
    def of(
        cls,
        cases: str | Path,
        tables: Iterable[str | Path],
        slides: str | Path | None,
        embeddings: GivenEmbeddings,
        mpp: float | None,
    ) -> Self:
        """The same from paths that may be text."""
        folder = Path(slides) if slides else None
        return cls(Path(cases), list(map(Path, tables)), folder, named_paths(embeddings), mpp)


class Listing(NamedTuple):
    """What a table of cases lists."""

    cases: list[Case]
    set_aside: pd.DataFrame  # the tables' rows that were not used, each with its reason
    slide_ids: dict[Path, str]  # those that the table gives


def read_case_table(
    files: CaseFiles, model: Description, reading: Reading = AS_WRITTEN, needs_images: bool = True
) -> Listing:
    """The cases that a table lists, with their slides, embeddings and values.

    Without a column of slides, a case has the files that are named after it. Raises `InputError`
    for a fault in a table, or if `needs_images` and nothing says where the model's images are.
    """
    path, declared = files.cases, _declared_headings(model.declared_features)
    sheets = _read_sheets(path, files.tables, declared, reading)
    names_slides, has_folder = "slide" in sheets[0].headers, files.slides or files.embeddings
    if needs_images and model.networks and not (names_slides or has_folder):  # perhaps misspelt
        raise InputError(f"{path.name}: has no column of slide files. Head it with 'slide'")
    wanted = Register(sheets, reading)
    cases, slide_ids = _listed_cases(files, sheets[0], wanted)
    # Only now is it known whose rows matter.
    reasons = {name: EXCLUDED if c.refusal == ALL_EXCLUDED else None for name, c in cases.items()}
    register = Register(sheets, reading, lambda case: reasons.get(case, NOT_A_CASE))
    clinical = each_or_all_faults(lambda sheet: read_clinical(sheet, register), sheets)
    if problems := list(absent_columns(clinical, reading)):
        raise InputError(*problems)
    needed = filter(register.is_needed, cases)
    refuse_respelt_cases(path.name, needed, {case for each in clinical[1:] for case in each.named})
    set_aside = pd.concat([wanted.set_aside(), register.set_aside()])  # the first reason is truer
    set_aside = set_aside.drop_duplicates(["file", "row", "case_id"])
    for line in tally(set_aside):
        warn(line)
    if not cases:
        raise InputError(f"{path.name}: has no case to predict")

    joined, conflicts = join_tables(clinical)
    frames = [joined.set_index("case_id")[CLINICAL]]
    for sheet in sheets:
        if fields := [name for name in declared if name in sheet.headers]:
            frames.append(read_features(sheet, fields, register, cases, model.declared_categories))
    for frame in reversed(frames):
        for case_id, row in frame[frame.index.isin(cases.keys())].to_dict("index").items():
            cases[case_id].values.update({n: value for n, value in row.items() if pd.notna(value)})
    for each in conflicts[conflicts.case_id.isin(cases.keys())].itertuples():
        cases[each.case_id].notices.append(
            f"The {each.field} is {each.kept_value} in {each.kept_file}, which was used, "
            f"and {each.other_value} in {each.other_file}."
        )
    listed, folders = list(cases.values()), folders_by_encoder(files.embeddings, model)
    if has_folder and not names_slides:
        listed = _with_named_files(listed, files, folders)
    return Listing(with_embeddings(listed, folders, model), set_aside, slide_ids)


def _with_named_files(
    cases: Sequence[Case], files: CaseFiles, folders: Mapping[str, Path]
) -> list[Case]:
    """The cases, each with the files that bear its ID or TCGA barcode, or else with a refusal."""
    found = one_file_per_slide(map(Path, _files_in(files.slides, SLIDE_SUFFIXES)))
    if not found:
        every = [file.as_posix() for folder in folders.values() for file in embedding_files(folder)]
        by_name = {name: folder.as_posix() for name, folder in folders.items()}
        found = list(map(Path, stand_ins(dict.fromkeys(every, ""), by_name)))
    owned = defaultdict(list)
    for file in found:
        if not tcga.slide_exclusion(file.name):
            owned[tcga.case_of(file.name) or composed(bare_name(file))].append(file)
    folder, known = files.slides or files.embeddings[0].path, {case.case_id for case in cases}
    remedy = f"List each file in {files.cases.name}, in a column headed 'slide'"
    if known.isdisjoint(owned):
        raise InputError(f"{folder}: no file is named after one of the cases. {remedy}")
    if strays := [owned[name][0].name for name in owned.keys() - known if not tcga.case_of(name)]:
        warn(f"Unused, as named after no case: {len(strays)}, such as {min(strays)}. {remedy}.")

    def with_files(case: Case) -> Case:
        if case.refusal or case.case_id not in owned:
            return replace(case, refusal=case.refusal or NO_FILE)
        slides = [GivenSlide(file, files.mpp) for file in owned[case.case_id]]
        return replace(case, slides=slides).diagnostic_only()

    return list(map(with_files, cases))


def _read_sheets(
    path: Path, tables: Sequence[Path], declared: Columns, reading: Reading
) -> list[Sheet]:
    """All the tables' sheets, the list of cases first: the worksheet that names slides."""
    columns = {**COLUMN_NAMES, **declared}

    def read(file: Path) -> list[Sheet]:
        known = {**COLUMNS, **columns} if file is path else columns
        return read_sheets(file, known, "case_id", reading)

    own, *others = each_or_all_faults(read, [path, *tables])
    with_slides = [sheet for sheet in own if "slide" in sheet.headers]
    if len(with_slides) > 1:
        raise InputError(f"{path.name}: several of the worksheets list slides. Name only one")
    return [*with_slides, *(sheet for sheet in own if sheet not in with_slides), *chain(*others)]


def _listed_cases(
    files: CaseFiles, sheet: Sheet, register: Register
) -> tuple[dict[str, Case], dict[Path, str]]:
    """The cases without their values, and the slides' IDs.

    A selected case with no usable row gets a refusal.
    """
    find = _slide_finder(files.cases, files.slides)
    cases, slide_ids = dict[str, Case](), dict[Path, str]()
    usable, set_aside = set(), defaultdict(list)

    def add(entry: Entry) -> None:
        case_id, name = entry.case_of(Path(entry.slide)), Path(entry.slide).name
        reason = entry.left_out or register.why_not_slide(case_id, entry.type_of(name))
        is_excluded = reason == EXCLUDED and case_id and register.is_selected(case_id)
        if reason and reason not in NOT_PRIMARY and not is_excluded:
            return
        if not case_id:
            raise InputError(f"{entry.place}: its case is unknown; give it under `case_id`")
        case = cases.setdefault(case_id, Case(case_id, [], {}))
        if reason:
            set_aside[case_id].append(reason)
            return
        usable.add(case_id)
        if entry.slide:
            file = find(entry, case_id)
            case.slides.append(GivenSlide(file, files.mpp if entry.mpp is None else entry.mpp))
            if entry.slide_id:
                slide_ids[file] = entry.slide_id

    each_or_all_faults(add, slide_entries(sheet, register))
    for case_id, reasons in set_aside.items():
        listed = ", ".join(dict.fromkeys(reasons))
        if case_id in usable:
            cases[case_id].notices.append(f"Rows of this case that are set aside: {listed}.")
        else:
            types = ", ".join(each for each in dict.fromkeys(reasons) if each != EXCLUDED)
            refusal = f"The model is for primary tumours, and the sample type is: {types}."
            cases[case_id] = replace(cases[case_id], refusal=refusal if types else ALL_EXCLUDED)
    return {case_id: case.diagnostic_only() for case_id, case in cases.items()}, slide_ids


def _slide_finder(path: Path, folder: Path | None) -> Callable[[Entry, str], Path]:
    if folder and not folder.is_dir():
        raise InputError(f"{folder}: not a folder of slides")
    index = SlideIndex(_files_in(folder, SLIDE_SUFFIXES))

    def find(entry: Entry, case_id: str) -> Path:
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
        return file

    return find


def _files_in(folder: Path | None, suffixes: Collection[str]) -> list[str]:
    files = visible_files(folder) if folder else []
    return [path.as_posix() for path in files if path.suffix.lower() in suffixes]


def _declared_headings(declared: Sequence[str]) -> Columns:
    """A column is headed `<block>.<column>`, or `<column>` where that is enough."""
    short = [name.partition(DECLARED_MARK)[2] for name in declared]
    return {
        name: [name, column] if short.count(column) == 1 else [name]
        for name, column in zip(declared, short, strict=True)
    }
