"""What was understood of the inputs, in a few lines for the terminal."""

from collections.abc import Iterator

import pandas as pd

from lungtmb.cohort.assembly import Cohort
from lungtmb.cohort.clinical import CLINICAL
from lungtmb.tables.fields import BOUND
from lungtmb.tables.register import tally


def overview(cohort: Cohort, class_names: list[str]) -> Iterator[str]:
    for name, rows in {"Cases": cohort.cases, "Slides": cohort.slides}.items():
        if len(rows):
            yield f"{name}: {_tally(rows.excluded.fillna('in use'))}."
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
            "Each is unknown at a threshold that it straddles."
        )
    if cases.source.nunique() > 1:
        yield f"Cases by source: {_tally(cases.source)}."
    if cases.split.notna().any():
        yield f"Your split: {_tally(cases.split.fillna('left to the hash'))}."
    if len(cohort.annotations):
        rated = cohort.annotations.drop_duplicates(["slide_id", "rater"])
        yield f"Annotated slides by rater: {_tally(rated.rater)}."
        labelled = set(" ".join(rated.classes).split())
        if unlabelled := [name for name in class_names if name not in labelled]:
            yield f"Nobody annotated {', '.join(unlabelled)}, so the maps will not show them."
    if len(files := cohort.embeddings):
        yield f"Embeddings: {len(files)} files of {files.tiles.min()} to {files.tiles.max()} tiles."
        if cohort.slides.mpp.isna().all():
            yield "No slide file was found, so the embeddings stand in for the slides."
    if len(cohort.features.columns) > 1:
        counts = cohort.features.drop(columns="case_id").count()
        yield f"Cases with each feature: {_listed(counts)}."
    if len(cohort.conflicts):
        yield f"Tables disagree on {len(cohort.conflicts)} values; see data/cohort/conflicts.csv."


def _tally(values: pd.Series) -> str:
    return _listed(values.value_counts())


def _listed(counts: pd.Series) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())
