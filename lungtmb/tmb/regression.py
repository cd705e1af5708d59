"""A logistic regression on standardised features, and the numeric columns that it takes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from lungtmb.cohort.settings import LEVELS

Matrix = NDArray[np.float64]

_INPUT_OF_LEVEL = {f"{name}_{level}": name for name, levels in LEVELS.items() for level in levels}
_OVER_15Y, _WITHIN_15Y = "smoking_former_over_15y", "smoking_former_within_15y"
_UNTIMED = "smoking_former"


def input_of(column: str) -> str:
    """The input that a numeric column stands for, such as `sex` for `sex_male`."""
    return _INPUT_OF_LEVEL.get(column, column)


@dataclass(frozen=True)
class Design:
    """Cases by numeric columns."""

    columns: list[str]
    values: Matrix

    @classmethod
    def of(cls, cases: Mapping[str, Any], inputs: Sequence[str]) -> "Design":
        """The design of these inputs, in which a reference level has no column.

        `cases` maps each input to one case's value, or to a column of them.
        """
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

    @property
    def inputs(self) -> list[str]:
        """The inputs that the columns stand for, each once."""
        return list(dict.fromkeys(map(input_of, self.columns)))

    def rows(self, index: NDArray[Any]) -> "Design":
        """The design of some of the cases."""
        return Design(self.columns, self.values[index])

    def only(self, inputs: Collection[str]) -> "Design":
        """The design of some of the inputs."""
        kept = [i for i, column in enumerate(self.columns) if input_of(column) in inputs]
        return Design([self.columns[i] for i in kept], self.values[:, kept])

    def over_15y_share(self) -> float | None:
        """The share who quit over 15 years ago, among former smokers whose time is known.

        It is None unless both levels occur.
        """
        totals = dict(zip(self.columns, self.values.sum(axis=0), strict=True))
        over, within = totals.get(_OVER_15Y, 0), totals.get(_WITHIN_15Y, 0)
        return float(over / (over + within)) if over and within else None

    def with_former_smokers_resolved(self, over_15y_share: float | None) -> "Design":
        """The design in which an untimed former smoker is a mixture of the two timed levels.

        Without a share, all former smokers merge into one level.
        """
        if _UNTIMED not in self.columns:
            return self
        columns = dict(zip(self.columns, self.values.T, strict=True))
        if over_15y_share is None:
            columns[_UNTIMED] = (
                columns[_UNTIMED] + columns.pop(_OVER_15Y) + columns.pop(_WITHIN_15Y)
            )
        else:
            untimed = columns.pop(_UNTIMED)
            columns[_OVER_15Y] = columns[_OVER_15Y] + over_15y_share * untimed
            columns[_WITHIN_15Y] = columns[_WITHIN_15Y] + (1 - over_15y_share) * untimed
        return Design(list(columns), np.column_stack(list(columns.values())))


@dataclass(frozen=True)
class Regression:
    """A fitted ridge logistic regression, with the scaling of its training cases."""

    inputs: list[str]
    inverse_penalty: float
    coefficients: dict[str, float]  # for each standard deviation of the training cases
    intercept: float
    means: list[float]
    scales: list[float]
    over_15y_share: float | None

    @classmethod
    def fit(cls, design: Design, labels: NDArray[np.bool_], inverse_penalty: float) -> "Regression":
        """The regression of `labels` on `design`. `inverse_penalty` is scikit-learn's C."""
        share = design.over_15y_share()
        design = design.with_former_smokers_resolved(share)
        means, scales = design.values.mean(axis=0), design.values.std(axis=0)
        scales[np.ptp(design.values, axis=0) == 0] = 1
        model = LogisticRegression(C=inverse_penalty, solver="newton-cholesky", tol=1e-8)
        model.fit((design.values - means) / scales, labels)
        return cls(
            design.inputs,
            inverse_penalty,
            dict(zip(design.columns, model.coef_[0].tolist(), strict=True)),
            model.intercept_.item(),
            means.tolist(),
            scales.tolist(),
            share,
        )

    def standardised(self, design: Design) -> Matrix:
        """The standardised values, with one column for each coefficient.

        Columns are found by name, as a saved model outlives any order.
        """
        design = design.only(self.inputs).with_former_smokers_resolved(self.over_15y_share)
        values = design.values[:, [design.columns.index(name) for name in self.coefficients]]
        return (values - self.means) / self.scales

    def logits(self, design: Design) -> Matrix:
        """Each case's log odds."""
        return self.standardised(design) @ list(self.coefficients.values()) + self.intercept

    def probabilities(self, design: Design) -> Matrix:
        """Each case's probability."""
        return np.asarray(expit(self.logits(design)))

    def contributions(self, design: Design) -> dict[str, Matrix]:
        """Each input's part of `logits`, with the levels of a category taken together."""
        terms = self.standardised(design) * list(self.coefficients.values())
        owners = np.array([input_of(column) for column in self.coefficients])
        return {name: terms[:, owners == name].sum(axis=1) for name in self.inputs}
