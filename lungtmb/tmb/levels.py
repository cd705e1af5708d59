"""The levels of a category that a model has seen often enough, and the cases that it can use."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd
from pandas.api.types import is_numeric_dtype

from lungtmb.cohort.settings import LEVELS
from lungtmb.cohort.target import FEWEST_CASES
from lungtmb.tmb.blocks import Kind, of_kind

Levels = Mapping[str, list[str]]  # by input

ORDINARY_ONE_IN = 10  # a level this common is no rarity, however small the study
FORMER = [level for level in LEVELS["smoking"] if level.startswith("former")]


def least_cases(training_cases: int) -> int:
    """How many training cases a level needs: five, or a tenth of them if fewer, but at least two.

    Below five, no interval is given for a level's coefficient either.
    """
    return max(2, min(FEWEST_CASES, math.ceil(training_cases / ORDINARY_ONE_IN)))


def seen_levels(training: pd.DataFrame, inputs: Sequence[str]) -> dict[str, list[str]]:
    """For each category among `inputs`, the levels that have their `least_cases` in `training`."""
    levels = {}
    for name in inputs:
        if name in LEVELS or _is_declared_category(training[name]):
            counts = training[name].value_counts().to_dict()
            if name == "smoking":  # a regression merges the former smokers where it must
                counts |= dict.fromkeys(FORMER, training[name].isin(FORMER).sum())
            levels[name] = sorted(k for k, n in counts.items() if n >= least_cases(len(training)))
    return levels


def has_inputs(cases: pd.DataFrame, inputs: Sequence[str]) -> pd.Series:
    """Whether each case has all of `inputs`, apart from declared ones, whose gaps are imputed."""
    return cases[list(inputs)].drop(columns=of_kind(Kind.DECLARED, inputs)).notna().all(axis=1)


def at_other_levels(cases: pd.DataFrame, levels: Levels) -> pd.DataFrame:
    """For each case and category, whether its level is none of `levels`. A gap is no level."""
    others = {name: cases[name].notna() & ~cases[name].isin(own) for name, own in levels.items()}
    return pd.DataFrame(others, cases.index, dtype=bool)


def learnable_cases(cases: pd.DataFrame, inputs: Sequence[str]) -> pd.DataFrame:
    """Those of `cases` that have the inputs, at levels that enough of the others share."""
    cases = cases[has_inputs(cases, inputs)]
    # Leaving out one rare level's cases can make a level of another category rare.
    while (rare := at_other_levels(cases, seen_levels(cases, inputs)).any(axis=1)).any():
        cases = cases[~rare]
    return cases


def _is_declared_category(values: pd.Series) -> bool:
    return bool(of_kind(Kind.DECLARED, [str(values.name)])) and not is_numeric_dtype(values)
