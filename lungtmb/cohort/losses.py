"""Who is lost by the rule that a case of the TMB splits needs all four clinical values."""

from typing import Any

import numpy as np
import pandas as pd

from lungtmb.cohort.settings import CLINICAL, GAP
from lungtmb.cohort.splits import INCOMPLETE
from lungtmb.cohort.target import FEWEST_CASES, Target

AGE_BANDS = {"under 60": 60, "60 to 69": 70, "70 or over": np.inf}  # each below this age


def complete_case_losses(cases: pd.DataFrame, target: Target) -> dict[str, Any]:
    """How many cases could have joined the TMB splits and how many were lost, also by subgroup.

    `cases` are those of the split. Of the sites, only those that lost a case are listed.
    """
    is_kept = cases.tmb_train | cases.tmb_test
    cases = cases[is_kept | cases.ws_train | (cases.excluded == INCOMPLETE)]
    lost = ~is_kept[cases.index]
    split = cases.held_out.map({False: "development", True: "held out"})
    by_subgroup = losses_by_subgroup(cases, lost, target, split=split)
    lacking = cases.loc[lost, CLINICAL].isna().sum().to_dict()
    return _counts(lost) | {"lacking": lacking, "by": by_subgroup}


def losses_by_subgroup(
    cases: pd.DataFrame, lost: pd.Series, target: Target, **further: pd.Series
) -> dict[str, Any]:
    """Each subgroup's numbers of `cases` and of `lost` ones, or nothing if none is lost."""
    groups = further | {
        "age": pd.cut(cases.age, [0, *AGE_BANDS.values()], right=False, labels=list(AGE_BANDS)),
        "sex": cases.sex,
        "stage": cases.stage.astype("Int64"),
        "smoking": cases.smoking,
        "site": cases.site.where(cases.site.isin(cases.site[lost])).dropna(),
    }
    if lost.sum() >= FEWEST_CASES:  # fewer could tell one patient's status
        groups["status"] = target.is_high(cases).map({False: target.low, True: target.high})
    return {
        name: {
            GAP if pd.isna(group) else str(group): _counts(own)
            for group, own in lost[values.index].groupby(values, dropna=False, observed=True)
        }
        for name, values in groups.items()
        if lost.any() and len(values)
    }


def _counts(lost: pd.Series) -> dict[str, Any]:
    return {"cases": len(lost), "lost": int(lost.sum())}
