"""A logistic regression on standardised features, stored as plain numbers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from lungtmb.stats.coefficients import refit
from lungtmb.tmb.design import Design, Matrix

# From features, labels and the inverse penalty, to the intercept and then the coefficients.
Solver = Callable[[Matrix, NDArray[np.bool_], float], list[float]]


def scikit_learn(
    features: Matrix, labels: NDArray[np.bool_], inverse_penalty: float
) -> list[float]:
    model = LogisticRegression(C=inverse_penalty, solver="newton-cholesky", tol=1e-8)
    model.fit(features, labels)
    return [model.intercept_.item(), *model.coef_[0].tolist()]


def bare_newton(features: Matrix, labels: NDArray[np.bool_], inverse_penalty: float) -> list[float]:
    """The same fit in a quarter of the time, for the thousands that cross-validation tries."""
    return list(refit(features, labels[None].astype(float), np.ones(1), inverse_penalty)[0])


@dataclass(frozen=True)
class Regression:
    inputs: list[str]
    inverse_penalty: float
    coefficients: dict[str, float]  # for each standard deviation of the training cases
    intercept: float
    means: list[float]
    scales: list[float]
    over_15y_share: float | None

    @classmethod
    def fit(
        cls,
        design: Design,
        labels: NDArray[np.bool_],
        inverse_penalty: float,
        solve: Solver = scikit_learn,
    ) -> "Regression":
        share = design.over_15y_share()
        design = design.with_former_smokers_resolved(share)
        means, scales = design.values.mean(axis=0), design.values.std(axis=0)
        scales[np.ptp(design.values, axis=0) == 0] = 1
        intercept, *slopes = solve((design.values - means) / scales, labels, inverse_penalty)
        return cls(
            design.inputs,
            inverse_penalty,
            dict(zip(design.columns, slopes, strict=True)),
            intercept,
            means.tolist(),
            scales.tolist(),
            share,
        )

    def standardised(self, design: Design) -> Matrix:
        """One column for each coefficient."""
        values = design.only(self.inputs).with_former_smokers_resolved(self.over_15y_share).values
        return (values - self.means) / self.scales

    def probabilities(self, design: Design) -> Matrix:
        logits = self.standardised(design) @ list(self.coefficients.values()) + self.intercept
        return np.asarray(expit(logits))
