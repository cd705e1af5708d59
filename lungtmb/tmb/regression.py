"""A logistic regression on standardised features, stored as plain numbers."""

from dataclasses import dataclass

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from lungtmb.tmb.design import Design, Matrix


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
    def fit(cls, design: Design, labels: NDArray[np.bool_], inverse_penalty: float) -> "Regression":
        share = design.over_15y_share()
        design = design.with_former_smokers_resolved(share)
        means, scales = design.values.mean(axis=0), design.values.std(axis=0)
        scales[np.ptp(design.values, axis=0) == 0] = 1
        with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
            fitted = LogisticRegression(C=inverse_penalty, solver="newton-cholesky", tol=1e-8)
            fitted.fit((design.values - means) / scales, labels)
        return cls(
            design.inputs,
            inverse_penalty,
            dict(zip(design.columns, fitted.coef_[0].tolist(), strict=True)),
            fitted.intercept_.item(),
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
