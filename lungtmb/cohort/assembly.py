"""The cohort: every case, slide and annotation, each either in use or excluded with a reason."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import pandas as pd

from lungtmb.cohort.annotation_table import read_annotation_files
from lungtmb.cohort.embedding_table import read_embedding_files, stand_ins
from lungtmb.cohort.feature_tables import read_feature_tables
from lungtmb.cohort.inventory import Digests
from lungtmb.cohort.settings import CLINICAL, EMBEDDINGS, Folders, InputSettings
from lungtmb.cohort.slide_list import read_slide_list, read_slide_sheet
from lungtmb.cohort.slide_table import read_slides
from lungtmb.errors import InputError, some_of
from lungtmb.slides.embeddings.encoder import is_embedding_file
from lungtmb.slides.reading.header import HEADER_FAULTS
from lungtmb.slides.settings import ClassSettings
from lungtmb.tables import tcga
from lungtmb.tables.cases import join_tables, read_tables
from lungtmb.tables.faults import VALUES_LISTED
from lungtmb.tables.fields import BOUND
from lungtmb.tables.records import BURDEN_COLUMN
from lungtmb.tables.register import Register, WhyNot, tally
from lungtmb.tables.sample_types import NOT_PRIMARY
from lungtmb.tables.settings import TableSettings
from lungtmb.tables.sheets import is_named

SLIDES_LISTED = 3


class Cohort(NamedTuple):
    """The tables that the cohort stage writes, each to the CSV file of its name."""

    cases: pd.DataFrame
    slides: pd.DataFrame
    annotations: pd.DataFrame
    features: pd.DataFrame
    conflicts: pd.DataFrame
    embeddings: pd.DataFrame
    set_aside: pd.DataFrame  # rows of the tables


def assemble_cohort(
    root: Path,
    inventory: dict[str, Digests],
    inputs: InputSettings,
    tables: TableSettings,
    classes: ClassSettings,
    imported: Folders | None = None,
) -> Cohort:
    """The cohort that the inventory's files make. Raises the faults of all inputs together."""
    problems = list(_target_among_features(inputs, tables))
    folders = inputs.embedding_folders(imported)
    files = inventory["slides"] or stand_ins(inventory["embeddings"], folders)
    in_manifest = _manifest_cases(root, inputs)
    known_cases, register = None, Register([], tables)
    with _collecting(problems):
        paths = [root / name for name in inputs.tables]
        why_not = _outside_manifest(root, inputs, tables, in_manifest, has_files=bool(files))
        case_tables, register = read_tables(paths, tables, why_not)
        if inputs.slide_list and not paths:  # then it is the table that rows are selected in
            register = Register([read_slide_sheet(root / inputs.slide_list, tables)], tables)
        cases, conflicts = join_tables(case_tables, tables)
        known_cases = set(cases.case_id)
        features = read_feature_tables(root, inputs.features, register, sorted(known_cases))
    with _collecting(problems):
        if inputs.annotations and folders and not inventory["slides"]:
            raise InputError("inputs.annotations: must be null, as no listed slide file exists")
        entries = read_slide_list(root / inputs.slide_list, register) if inputs.slide_list else []
        slides, slide_problems = read_slides(root, inputs, files, entries, known_cases, register)
        problems += slide_problems
        annotations = read_annotation_files(root, inventory["annotations"], slides, classes)
    if problems:
        raise InputError(*dict.fromkeys(problems))  # one file may serve twice

    embeddings = read_embedding_files(root, inventory["embeddings"], folders, slides, cases.case_id)
    cases = cases.rename(columns={BURDEN_COLUMN[tables.unit]: "burden", "split": "table_split"})
    cases = cases.assign(table_split=cases.get("table_split")).astype({"table_split": "str"})
    in_tables = slides.case_id.map(cases.set_index("case_id").table_split)
    disputed = slides.split.notna() & in_tables.notna() & (slides.split != in_tables)
    if disputed.any():
        fault = "the tables put its case on the other side of the split; pick one"
        raise InputError(*(f"{place}: {fault}" for place in slides.place[disputed]))
    cases = _with_slides(cases, slides, inputs.source, in_manifest, register)
    return Cohort(cases, slides, annotations, features, conflicts, embeddings, register.set_aside())


def overview(cohort: Cohort, class_names: list[str]) -> Iterator[str]:
    """Lines for the terminal that count what is in use, and what is excluded for each reason."""
    for name, rows in {"Cases": cohort.cases, "Slides": cohort.slides}.items():
        if len(rows):
            yield f"{name}: {_tally(rows.excluded.fillna('in use'))}."
    if unusable := cohort.slides.excluded.isin(HEADER_FAULTS).sum():
        yield (
            f"Slides that are the manifest's own files, but no usable scans: {unusable}. "
            "Downloading them again will not help; data/cohort/slides.csv names them."
        )
    if len(cohort.set_aside):
        yield from tally(cohort.set_aside)
        yield "data/cohort/set_aside.csv lists those rows."
    cases = cohort.cases[cohort.cases.excluded.isna()]
    if cases.in_tables.any():
        known = cases.filter(["site", *CLINICAL, "burden", "target"]).count()
        yield f"Cases with each value: {_listed(known)}."
        if not known.all():
            lacking = " or ".join(known.index[known == 0])
            yield f"No {lacking} is known. If a table has it, name its heading in tables.columns."
    if BOUND in cases:
        yield (
            f"Cases with only a bound on their burden: {cases[BOUND].count()}. "
            "Each counts as unknown where its bound does not tell high from low."
        )
    if cases.source.nunique() > 1:
        yield f"Cases by source: {_tally(cases.source)}."
    if cases.split.notna().any():
        yield f"Your split: {_tally(cases.split.fillna('assigned automatically'))}."
    if len(cohort.annotations):
        rated = cohort.annotations.drop_duplicates(["slide_id", "rater"])
        yield f"Annotated slides by rater: {_tally(rated.rater)}."
        labelled = set(" ".join(rated.classes).split())
        if unlabelled := [name for name in class_names if name not in labelled]:
            yield f"Nobody annotated {', '.join(unlabelled)}, so the maps will not show them."
    if len(cohort.embeddings):
        yield from _embedding_lines(cohort)
    if len(cohort.features.columns) > 1:
        counts = cohort.features.drop(columns="case_id").count()
        yield f"Cases with each feature: {_listed(counts)}. Gaps are imputed."
        for name, levels in cohort.features.drop(columns="case_id").select_dtypes("str").items():
            sizes = [f"{level} ({count})" for level, count in levels.value_counts().items()]
            yield f"Levels of {name}: {some_of(sizes, VALUES_LISTED)}."
    if len(cohort.conflicts):
        yield f"Tables disagree on {len(cohort.conflicts)} values; see data/cohort/conflicts.csv."


def _embedding_lines(cohort: Cohort) -> Iterator[str]:
    cases = cohort.cases[cohort.cases.excluded.isna() & cohort.cases.in_tables]
    slides = cohort.slides[cohort.slides.excluded.isna()].merge(cases.case_id)
    for encoder, files in cohort.embeddings.groupby("encoder", sort=False):
        title = "Embeddings" if encoder == EMBEDDINGS else f"Embeddings from {encoder}"
        sizes = f"{files.tiles.min()} to {files.tiles.max()} tiles"
        yield f"{title}: {len(files)} files of {sizes if files.tiles.max() > 1 else 'one vector'}."
        has_file = slides.slide_id.isin(files.slide_id)
        if lacking := slides.slide_id[~has_file].tolist():
            unscored = slides.case_id.nunique() - slides.case_id[has_file].nunique()
            yield (
                f"Slides without a file from {encoder}: {len(lacking)} "
                f"({some_of(lacking, SLIDES_LISTED)}). Cases left with none, which only the other "
                f"models will score: {unscored}."
            )
    if cohort.slides.mpp.isna().all():
        yield "No slide file was found, so the embeddings stand in for the slides."


def _manifest_cases(root: Path, inputs: InputSettings) -> set[str | None] | None:
    """Those with a diagnostic slide in the manifest, if there is one."""
    if not inputs.manifest:
        return None
    names = tcga.read_manifest(root / inputs.manifest)
    return {tcga.case_of(name) for name in names if not tcga.slide_exclusion(name)}


def _outside_manifest(
    root: Path,
    inputs: InputSettings,
    tables: TableSettings,
    in_manifest: set[str | None] | None,
    has_files: bool,
) -> WhyNot:
    """A manifest has no say over a case that may have a slide with a name of the user's own."""
    if in_manifest is None:
        return lambda case: None
    kept = set(in_manifest)
    if inputs.slide_list:
        rows = read_slide_sheet(root / inputs.slide_list, tables).rows.values()
        renamed = [row for row in rows if not tcga.case_of(PureWindowsPath(row["slide"]).name)]
        kept |= {tcga.case_of(row.get("case_id") or row.get("sample", "")) for row in renamed}

    def why_not(case: str) -> str | None:
        is_kept = case in kept or (has_files and not tcga.case_of(case))
        return None if is_kept else "not in the manifest"

    return why_not


def _target_among_features(inputs: InputSettings, tables: TableSettings) -> Iterator[str]:
    names = [tables.target or "", tables.headings.get("target", "")]
    for block, table in inputs.features.items():
        for column in table.columns:
            if is_named(column, names):
                yield f"inputs.features.{block}: {column} is the target, so it cannot be an input"


def _with_slides(
    listed: pd.DataFrame,
    slides: pd.DataFrame,
    source: str,
    in_manifest: set[str | None] | None,
    register: Register,
) -> pd.DataFrame:
    # A case's slides must agree on these; the gate checks that they do.
    from_slides = slides[slides.excluded.isna()].groupby("case_id")[["source", "split"]].first()
    cases = listed.set_index("case_id").join(from_slides, how="outer").reset_index()
    lacks_primary = cases.case_id.isin(register.without_primary.keys())
    has_slide = ~lacks_primary
    if len(slides):
        has_slide = cases.case_id.isin(from_slides.index)
        lacks_primary |= cases.case_id.isin(slides.case_id[slides.excluded.isin(NOT_PRIMARY)])
    elif in_manifest is not None:
        has_slide = cases.case_id.isin(in_manifest)
    reason = lacks_primary.map({True: "no primary tumour", False: "no diagnostic slide"})
    # The manifest says that these have a slide, so it is the user's folder that lacks something.
    lacks_file = cases.case_id.isin((in_manifest or set()) - _cases_with_a_file(slides))
    kind = "embeddings" if any(map(is_embedding_file, slides.path)) else "slide"
    reason[lacks_file & ~lacks_primary] = f"no {kind} file"
    unusable = slides[slides.excluded.isin(HEADER_FAULTS)].groupby("case_id").excluded.min()
    reason = cases.case_id.map(unusable.to_dict()).astype(object).fillna(reason)
    return cases.drop(columns="table_split").assign(
        split=cases.split.astype(object).fillna(cases.table_split),
        site=cases.site.astype(object).fillna(cases.case_id.map(tcga.site_of)),
        source=cases.source.fillna(source),
        in_tables=cases.case_id.isin(listed.case_id),
        excluded=reason.mask(has_slide),
    )


def _cases_with_a_file(slides: pd.DataFrame) -> set[str]:
    """Those with the file of a diagnostic slide, even one that the user excludes."""
    return {
        slide.case_id
        for slide in slides[slides.excluded != "not in the manifest"].itertuples()
        if not tcga.slide_exclusion(PurePosixPath(slide.path).name)
    }


@contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems += error.problems


def _tally(values: pd.Series) -> str:
    return _listed(values.value_counts())


def _listed(counts: pd.Series) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())
