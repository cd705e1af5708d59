"""What a study predicts: TMB at a threshold, or any binary column of its tables."""

from dataclasses import dataclass

import pandas as pd

from lungtmb.cohort.settings import Thresholds
from lungtmb.pipeline.stage import Stage
from lungtmb.tables.fields import BOUND
from lungtmb.tables.settings import TableSettings

FEWEST_CASES = 5  # of each class, for an interval or a test


@dataclass(frozen=True)
class Target:
    """What is predicted: TMB at or above `threshold`, or the binary column `column`.

    In code and in the keys of files, a positive case is `high` whatever the target.
    """

    threshold: float | None = None
    column: str | None = None  # the name in `tables.target`; None for TMB

    @property
    def name(self) -> str:
        """The target's name in prose, such as TMB or EGFR."""
        return self.column or "TMB"

    @property
    def high(self) -> str:
        """The name of a positive case, such as TMB-high."""
        return f"{self.column}-positive" if self.column else "TMB-high"

    @property
    def low(self) -> str:
        """The name of a negative case, such as TMB-low."""
        return f"{self.column}-negative" if self.column else "TMB-low"

    def is_known(self, cases: pd.DataFrame) -> pd.Series:
        """Whether each case is known to be high or low.

        A bound, such as <12, says nothing at a threshold that it straddles.
        """
        if self.column:
            return cases.target.notna()
        sign, limit = _bounds(cases)
        is_low = (sign == "<") & (limit <= self.threshold) | (sign == "<=") & (
            limit < self.threshold
        )
        return cases.burden.notna() | is_low | self.is_high(cases)

    def is_high(self, cases: pd.DataFrame) -> pd.Series:
        """Whether each case is positive. False where that is unknown."""
        if self.column:
            return cases.target.astype(float) == 1
        sign, limit = _bounds(cases)
        least = cases.burden.astype(float).fillna(limit.where(sign.isin([">", ">="])))
        return least >= self.threshold


def _bounds(cases: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The sign and the number of each burden that is only a bound."""
    bounds = cases.reindex(columns=[BOUND])[BOUND].astype("str").str.extract(r"([<>]=?)(.+)")
    return bounds[0], bounds[1].astype(float)


def all_targets(column: str | None, thresholds: Thresholds) -> dict[str, Target]:
    """The study's targets by name: `primary`, and for TMB `secondary` too.

    A binary column has no threshold, and so no secondary one.
    """
    if column:
        return {"primary": Target(column=column)}
    return {name: Target(threshold) for name, threshold in thresholds}


def primary_target(stage: Stage) -> Target:
    """The study's main target, for a stage that declares `tables` and `thresholds.primary`."""
    if column := stage.settings("tables", TableSettings).target:
        return Target(column=column)
    return Target(stage.settings("thresholds.primary", float))
