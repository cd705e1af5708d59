"""The gate: rules about the cohort as a whole, checked by Great Expectations."""

from dataclasses import dataclass

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.expectation import Expectation

PLAUSIBLE_HIGH_SHARE = (0.02, 0.95)
MIN_CASES_TO_JUDGE_SHARE = 20
EXAMPLES_SHOWN = 10


@dataclass(frozen=True)
class Suite:
    name: str
    frame: pd.DataFrame
    row_names: str  # the column that tells the user which row is meant
    expectations: list[Expectation]
    min_rows: int = 1  # with fewer there is nothing to judge


def cohort_suites(
    cases: pd.DataFrame, slides: pd.DataFrame, annotations: pd.DataFrame, threshold: float
) -> list[Suite]:
    """Readers have checked each cell already; these rules span rows and tables."""
    cases, slides = cases[cases.excluded.isna()], slides[slides.excluded.isna()]
    counted = cases.dropna(subset="burden")
    by_case = slides.groupby("case_id")
    slides = slides.assign(
        sources=by_case.source.transform("nunique"), splits=by_case.split.transform("nunique")
    )
    case_rules: list[Expectation] = [
        gxe.ExpectTableRowCountToBeBetween(
            min_value=1, description="no case is left; check that the inputs share case IDs"
        ),
        gxe.ExpectColumnValuesToBeUnique(column="case_id", description="a case appears twice"),
    ]
    share_rule = gxe.ExpectColumnMeanToBeBetween(
        column="high",
        min_value=PLAUSIBLE_HIGH_SHARE[0],
        max_value=PLAUSIBLE_HIGH_SHARE[1],
        description="the share of TMB-high cases is implausible; "
        "check that thresholds.primary is in the unit of the tables",
    )
    slide_rules: list[Expectation] = [
        gxe.ExpectColumnValuesToBeUnique(
            column="slide_id", description="slides share an ID; give `slide_id` in the slide list"
        ),
        gxe.ExpectColumnValuesToBeUnique(
            column="md5", description="files have the same content; exclude all but one"
        ),
        gxe.ExpectColumnValuesToBeBetween(
            column="sources", max_value=1, description="one case has slides of several sources"
        ),
        gxe.ExpectColumnValuesToBeBetween(
            column="splits",
            max_value=1,
            description="one case has slides on both sides of the split",
        ),
    ]
    annotation_rule = gxe.ExpectCompoundColumnsToBeUnique(
        column_list=["slide_id", "rater"], description="one rater has several files for a slide"
    )
    high = counted.assign(high=(counted.burden >= threshold).astype(int))
    return [
        Suite("cases", cases, "case_id", case_rules, min_rows=0),
        Suite("tmb", high, "case_id", [share_rule], min_rows=MIN_CASES_TO_JUDGE_SHARE),
        Suite("slides", slides, "path", slide_rules),
        Suite("annotations", annotations, "annotation_path", [annotation_rule]),
    ]


def failures(suites: list[Suite]) -> list[str]:
    """One line for each rule that does not hold."""
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    source = gx.get_context(config, mode="ephemeral").data_sources.add_pandas("cohort")
    lines = []
    for suite in suites:
        if len(suite.frame) < suite.min_rows:
            continue
        whole = source.add_dataframe_asset(suite.name).add_batch_definition_whole_dataframe("all")
        batch = whole.get_batch({"dataframe": suite.frame})
        for expectation in suite.expectations:
            outcome = batch.validate(expectation, result_format="COMPLETE")
            if not outcome.success:
                rows = outcome.result.get("unexpected_index_list", [])
                found = ", ".join(suite.frame.loc[rows[:EXAMPLES_SHOWN], suite.row_names])
                found += f" and {len(rows) - EXAMPLES_SHOWN} more" * (len(rows) > EXAMPLES_SHOWN)
                found = found or f"found {outcome.result.get('observed_value')}"
                lines.append(f"{suite.name}: {expectation.description} ({found})")
    return lines
