"""Counts the cases and slides in each split, and the exclusions for each reason."""

from typing import Any

import pandas as pd

from lungtmb.cohort.splits import DEVELOPMENT_SPLITS, TEST_SPLITS


def cohort_metrics(
    cases: pd.DataFrame,
    slides: pd.DataFrame,
    annotated_slide_ids: pd.Series,
    unscored: pd.Series,
    set_aside: pd.Series,
) -> dict[str, Any]:
    """The content of `metrics/cohort.json`: how many cases and slides went where.

    A slide of an excluded case is excluded for the same reason. `set_aside` has the reason of each
    row of the tables that was not used.
    """
    excluded = slides.excluded.fillna(slides.case_id.map(cases.set_index("case_id").excluded))
    in_use = slides[excluded.isna()]
    annotated = in_use[in_use.slide_id.isin(annotated_slide_ids)]
    by_source = cases[cases.histo_test].groupby("source")
    return {
        "found": {"cases": len(cases), "slides": len(slides)},
        "usable_for_tmb": _sizes(cases[cases.tmb_train | cases.tmb_test], in_use),
        "splits": {
            name: _sizes(cases[cases[name]], annotated if name.startswith("histo") else in_use)
            for name in DEVELOPMENT_SPLITS + TEST_SPLITS
        },
        "histo_test_by_source": {name: _sizes(group, annotated) for name, group in by_source},
        "exclusions": {"cases": _tally(cases.excluded), "slides": _tally(excluded)},
        "unscored": _tally(unscored),
        "rows_set_aside": _tally(set_aside),
    }


def _sizes(cases: pd.DataFrame, slides: pd.DataFrame) -> dict[str, int]:
    return {"cases": len(cases), "slides": int(slides.case_id.isin(cases.case_id).sum())}


def _tally(reasons: pd.Series) -> dict[str, int]:
    return dict(reasons.value_counts().sort_index().to_dict())
