"""A logistic regression on standardised features, stored as plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

Matrix = NDArray[np.float64]

# The first level of each is the reference, and has no column.
LEVELS = {
    "sex": ["female", "male"],
    "smoking": ["never", "current", "former_over_15y", "former_within_15y", "former"],
}
OVER_15Y, WITHIN_15Y, UNTIMED = (f"smoking_{level}" for level in LEVELS["smoking"][2:])


@dataclass(frozen=True)
class Design:
    """Cases by numeric columns, before anything is learnt from them."""

    columns: list[str]
    values: Matrix

    @classmethod
    def of(cls, cases: Mapping[str, Any], inputs: Sequence[str]) -> "Design":
        """`cases` maps each input to one case's value, or to a column of them."""
        columns = {}
        for name in inputs:
            if name not in LEVELS:
                columns[name] = np.asarray(cases[name], float)
                continue
            if not np.isin(np.asarray(cases[name]), LEVELS[name]).all():
                raise ValueError(f"{name} must be one of {', '.join(LEVELS[name])}")
            for level in LEVELS[name][1:]:
                columns[f"{name}_{level}"] = np.asarray(cases[name] == level, float)
        return cls(list(columns), np.column_stack(list(columns.values())))

    def rows(self, index: NDArray[Any]) -> "Design":
        return Design(self.columns, self.values[index])

    def over_15y_share(self) -> float | None:
        """Among former smokers whose time is known; None unless both levels occur."""
        totals = dict(zip(self.columns, self.values.sum(axis=0), strict=True))
        over, within = totals.get(OVER_15Y, 0), totals.get(WITHIN_15Y, 0)
        return float(over / (over + within)) if over and within else None

    def with_former_smokers_resolved(self, over_15y_share: float | None) -> "Design":
        """An untimed former smoker is a mixture of the timed levels; without both, all merge."""
        if UNTIMED not in self.columns:
            return self
        columns = dict(zip(self.columns, self.values.T, strict=True))
        over, within, untimed = (columns.pop(name) for name in (OVER_15Y, WITHIN_15Y, UNTIMED))
        if over_15y_share is None:
            columns[UNTIMED] = over + within + untimed
        else:
            columns[OVER_15Y] = over + over_15y_share * untimed
            columns[WITHIN_15Y] = within + (1 - over_15y_share) * untimed
        return Design(list(columns), np.column_stack(list(columns.values())))


@dataclass(frozen=True)
class Regression:
    coefficients: dict[str, float]  # for each standard deviation of the training cases
    intercept: float
    means: list[float]
    scales: list[float]
    over_15y_share: float | None

    @classmethod
    def fit(cls, design: Design, labels: NDArray[np.bool_], inverse_penalty: float) -> "Regression":
        share = design.over_15y_share()
        design = design.with_former_smokers_resolved(share)
        means, scales = design.values.mean(axis=0), design.values.std(axis=0)
        scales[np.ptp(design.values, axis=0) == 0] = 1
        with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
            fitted = LogisticRegression(C=inverse_penalty, solver="newton-cholesky", tol=1e-8)
            fitted.fit((design.values - means) / scales, labels)
        coefficients = dict(zip(design.columns, fitted.coef_[0].tolist(), strict=True))
        return cls(coefficients, fitted.intercept_.item(), means.tolist(), scales.tolist(), share)

    def probabilities(self, design: Design) -> Matrix:
        values = design.with_former_smokers_resolved(self.over_15y_share).values
        standardised = (values - self.means) / self.scales
        return np.asarray(expit(standardised @ list(self.coefficients.values()) + self.intercept))
