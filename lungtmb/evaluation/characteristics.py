"""Who is in each group of cases: the numbers behind a paper's first table."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from lungtmb.cohort.settings import CLINICAL, LEVELS
from lungtmb.cohort.target import FEWEST_CASES
from lungtmb.evaluation.estimates import Row

UNKNOWN, RARE = "unknown", "rare values"


def characteristic_rows(
    cases: pd.DataFrame, groups: Mapping[str, pd.Series], compared: tuple[str, str]
) -> Iterator[Row]:
    """For each column of `cases` and each group, its quartiles or the count at each level.

    `groups` marks each group's cases. Shares are of the cases with a value, but the share of
    `unknown` is of all. `difference` is the second `compared` group's mean less the first's, in
    pooled standard deviations. A group of a few cases is left out, as it would describe a patient.
    """
    groups = {name: inside for name, inside in groups.items() if inside.sum() >= FEWEST_CASES}
    described = pd.DataFrame(groups, cases.index).any(axis=1)
    for name, column in cases[described].items():
        for level, values in _measures(str(name), column):
            known = {group: values[inside[described]].dropna() for group, inside in groups.items()}
            sides = [known[group] for group in compared if group in known]
            shared = {"difference": _standardised_difference(*sides) if len(sides) == 2 else None}
            for group, own in known.items():
                keys = {"characteristic": name, "level": level, "group": group, "cases": len(own)}
                yield keys | (_quartiles(own) if level is None else _count(own)) | shared


def _measures(name: str, column: pd.Series) -> Iterator[tuple[str | None, pd.Series]]:
    """The column as numbers, under no level, or else an indicator of each level."""
    if column.isna().all():
        return
    if is_numeric_dtype(column) and name != "stage" and column.nunique() > 2:
        yield None, column
    else:
        levels = column.dropna().map(lambda v: v if isinstance(v, str) else f"{v:g}")
        if name not in [*CLINICAL, "status"]:  # a user's rare value could name a patient
            levels = levels.where(levels.map(levels.value_counts()) >= FEWEST_CASES, RARE)
        for level in sorted(set(levels), key=LEVELS[name].index if name in LEVELS else None):
            yield level, (levels == level).astype(float).reindex(column.index)
    if column.isna().any():
        yield UNKNOWN, column.isna().astype(float)


def _quartiles(values: pd.Series) -> Row:
    names = ["lower_quartile", "median", "upper_quartile"]
    enough = len(values) >= FEWEST_CASES
    return dict(zip(names, values.quantile([0.25, 0.5, 0.75]), strict=True)) if enough else {}


def _count(indicator: pd.Series) -> Row:
    return {"count": int(indicator.sum()), "share": indicator.mean()}


def _standardised_difference(first: pd.Series, second: pd.Series) -> float | None:
    pooled = np.sqrt((first.var() + second.var()) / 2)
    return float((second.mean() - first.mean()) / pooled) if pooled > 0 else None
