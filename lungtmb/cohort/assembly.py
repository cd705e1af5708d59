"""The cohort: every case, slide and annotation, each either in use or excluded with a reason."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lungtmb.cohort.annotation_table import read_annotation_files
from lungtmb.cohort.feature_tables import read_feature_tables
from lungtmb.cohort.inventory import Digests
from lungtmb.cohort.settings import InputSettings
from lungtmb.cohort.slide_table import read_slides
from lungtmb.slides.settings import ClassSettings
from lungtmb.tables import tcga
from lungtmb.tables.cases import BURDEN_COLUMN, read_cases
from lungtmb.tables.settings import TableSettings


class Cohort(NamedTuple):
    cases: pd.DataFrame
    slides: pd.DataFrame
    annotations: pd.DataFrame
    features: pd.DataFrame
    conflicts: pd.DataFrame


def assemble_cohort(
    root: Path,
    inventory: dict[str, Digests],
    inputs: InputSettings,
    tables: TableSettings,
    classes: ClassSettings,
) -> Cohort:
    cases, conflicts = read_cases([root / name for name in inputs.tables], tables)
    cases = cases.rename(columns={BURDEN_COLUMN[tables.unit]: "burden"})
    slides = read_slides(root, inputs, inventory["slides"], set(cases.case_id))
    annotations = read_annotation_files(root, inventory["annotations"], slides, classes)

    # A case's slides must agree on these; the validation gate checks that they do.
    from_slides = slides[slides.excluded.isna()].groupby("case_id")[["source", "split"]].first()
    cases = cases.set_index("case_id").join(from_slides, how="outer").reset_index()
    cases["site"] = cases.site.astype(object).fillna(cases.case_id.map(tcga.site_of))
    cases["source"] = cases.source.fillna(inputs.source)

    has_slide = pd.Series(True, cases.index)
    if inputs.slides:
        has_slide = cases.case_id.isin(from_slides.index)
    elif inputs.manifest:
        names = tcga.read_manifest(root / inputs.manifest)
        has_slide = cases.case_id.isin(
            tcga.case_of(n) for n in names if not tcga.slide_exclusion(n)
        )
    cases["excluded"] = has_slide.map({True: None, False: "no diagnostic slide"})
    case_column = tables.columns.get("case_id")
    features = read_feature_tables(root, inputs.features, case_column, list(cases.case_id))
    return Cohort(cases, slides, annotations, features, conflicts)
