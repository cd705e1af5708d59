"""What a study predicts: TMB at a threshold, or any binary column of its tables."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lungtmb.cohort.settings import Thresholds
from lungtmb.errors import InputError
from lungtmb.pipeline.files import read_json
from lungtmb.tables.fields import BOUND

FEWEST_CASES = 5  # of each class, for an interval or a test
TARGETS_FILE = "targets.json"


@dataclass(frozen=True)
class Target:
    """What is predicted: TMB at or above `threshold`, or the binary column `column`.

    In code and in the keys of files, a positive case is `high` whatever the target.
    """

    threshold: float | None = None
    column: str | None = None  # the name in `tables.target`; None for TMB
    percentile: float | None = None  # of the development cases, if that is what set `threshold`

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
        is_low = sign.isin(["<", "<="]) & (limit < self.threshold)
        is_low |= (sign == "<") & (limit == self.threshold)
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


def settled_targets(
    column: str | None, thresholds: Thresholds, development: pd.DataFrame
) -> dict[str, Target]:
    """The study's targets by name: `primary`, and for TMB `secondary` too.

    A percentile is of the burdens of the `development` cases. A binary column has no threshold,
    and so no secondary one.
    """
    if column:
        return {"primary": Target(column=column)}
    return {
        name: _at_percentile(name, value, development) if isinstance(value, str) else Target(value)
        for name, value in thresholds
    }


def read_targets(folder: Path) -> dict[str, Target]:
    """The `settled_targets`, from the output of `split` or `features`."""
    return {name: Target(**fields) for name, fields in read_json(folder / TARGETS_FILE).items()}


def _at_percentile(name: str, chosen: str, development: pd.DataFrame) -> Target:
    # A bound, such as <1, stands at its limit. Left out, it would shift every other case's rank.
    burdens = development.burden.astype(float).fillna(_bounds(development)[1]).dropna()
    if burdens.empty:
        raise InputError(f"thresholds.{name}: {chosen} needs development cases with a TMB value")
    percentile = float(chosen.removeprefix("p"))
    target = Target(float(np.percentile(burdens, percentile)), percentile=percentile)
    if not target.threshold or target.is_high(development)[burdens.index].all():
        raise InputError(
            f"thresholds.{name}: {chosen} of the development cases is {target.threshold:g}, their "
            "lowest burden, so none would be TMB-low. Choose a higher percentile, or a number"
        )
    return target
