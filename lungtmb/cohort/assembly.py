"""The cohort: every case, slide and annotation, each either in use or excluded with a reason."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lungtmb.cohort.annotation_table import read_annotation_files
from lungtmb.cohort.embedding_table import read_embedding_files
from lungtmb.cohort.feature_tables import read_feature_tables
from lungtmb.cohort.inventory import Digests
from lungtmb.cohort.settings import InputSettings
from lungtmb.cohort.slide_table import read_slides
from lungtmb.errors import InputError
from lungtmb.slides.settings import ClassSettings
from lungtmb.tables import tcga
from lungtmb.tables.cases import read_cases
from lungtmb.tables.records import BURDEN_COLUMN
from lungtmb.tables.settings import TableSettings
from lungtmb.tables.sheets import is_named


class Cohort(NamedTuple):
    cases: pd.DataFrame
    slides: pd.DataFrame
    annotations: pd.DataFrame
    features: pd.DataFrame
    conflicts: pd.DataFrame
    embeddings: pd.DataFrame


def assemble_cohort(
    root: Path,
    inventory: dict[str, Digests],
    inputs: InputSettings,
    tables: TableSettings,
    classes: ClassSettings,
) -> Cohort:
    """Raises the faults of all the inputs together."""
    problems = list(_target_among_features(inputs, tables))
    known_cases, case_column = None, tables.columns.get("case_id")
    with _collecting(problems):
        cases, conflicts = read_cases([root / name for name in inputs.tables], tables)
        known_cases = set(cases.case_id)
        features = read_feature_tables(root, inputs.features, case_column, sorted(known_cases))
    with _collecting(problems):
        if inputs.annotations and inputs.embeddings and not inventory["slides"]:
            raise InputError("inputs.annotations: must be null, as no listed slide file exists")
        # Without slide files, their embeddings stand in for them.
        files = inventory["slides"] or inventory["embeddings"]
        slides, slide_problems = read_slides(root, inputs, files, known_cases, case_column)
        problems += slide_problems
        annotations = read_annotation_files(root, inventory["annotations"], slides, classes)
    if problems:
        raise InputError(*problems)

    embeddings = read_embedding_files(root, inventory["embeddings"], slides, cases.case_id)
    cases = cases.rename(columns={BURDEN_COLUMN[tables.unit]: "burden", "split": "table_split"})
    cases = cases.assign(table_split=cases.get("table_split")).astype({"table_split": "str"})
    in_tables = slides.case_id.map(cases.set_index("case_id").table_split)
    disputed = slides.split.notna() & in_tables.notna() & (slides.split != in_tables)
    if disputed.any():
        fault = "the tables put its case on the other side of the split; pick one"
        raise InputError(*(f"{place}: {fault}" for place in slides.place[disputed]))
    cases = _with_slides(cases, slides, root, inputs)
    return Cohort(cases, slides, annotations, features, conflicts, embeddings)


def _target_among_features(inputs: InputSettings, tables: TableSettings) -> Iterator[str]:
    names = [tables.target or "", tables.headings.get("target", "")]
    for block, table in inputs.features.items():
        for column in table.columns:
            if is_named(column, names):
                yield f"inputs.features.{block}: {column} is the target, so it cannot be an input"


def _with_slides(
    listed: pd.DataFrame, slides: pd.DataFrame, root: Path, inputs: InputSettings
) -> pd.DataFrame:
    # A case's slides must agree on these; the gate checks that they do.
    from_slides = slides[slides.excluded.isna()].groupby("case_id")[["source", "split"]].first()
    cases = listed.set_index("case_id").join(from_slides, how="outer").reset_index()
    has_slide = pd.Series(True, cases.index)
    if len(slides):
        has_slide = cases.case_id.isin(from_slides.index)
    elif inputs.manifest:
        names = tcga.read_manifest(root / inputs.manifest)
        has_slide = cases.case_id.isin(
            tcga.case_of(n) for n in names if not tcga.slide_exclusion(n)
        )
    return cases.drop(columns="table_split").assign(
        split=cases.split.astype(object).fillna(cases.table_split),
        site=cases.site.astype(object).fillna(cases.case_id.map(tcga.site_of)),
        source=cases.source.fillna(inputs.source),
        in_tables=cases.case_id.isin(listed.case_id),
        excluded=has_slide.map({True: None, False: "no diagnostic slide"}),
    )


@contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems += error.problems
