"""Chooses the penalty by cross-validation, nested so that the choice flatters no prediction."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from lungtmb.tmb.regression import Design, Matrix, Regression

MIN_FOLDS_PER_CLASS = 3  # nesting leaves two folds out, and a fit needs both classes


class CrossValidation:
    def __init__(self, design: Design, labels: NDArray[np.bool_], folds: NDArray[np.int64]) -> None:
        self.design, self.labels, self.folds = design, labels, folds
        self._fitted: dict[tuple[frozenset[int], float], Matrix] = {}

    def best_penalty(self, candidates: Sequence[float], without: int | None = None) -> float:
        """The candidate of lowest log loss, judged as if fold `without` did not exist."""
        return min(candidates, key=lambda candidate: self.log_loss(candidate, without))

    def nested_probabilities(self, candidates: Sequence[float]) -> Matrix:
        """Each fold, predicted by a model whose penalty and scaling never saw it."""
        probabilities = np.empty(len(self.labels))
        for fold in set(self.folds):
            predicted = self._predict({fold}, self.best_penalty(candidates, without=fold))
            probabilities[self.folds == fold] = predicted[self.folds == fold]
        return probabilities

    def log_loss(self, inverse_penalty: float, without: int | None = None) -> float:
        absent = set() if without is None else {without}
        total = 0.0
        for fold in sorted(set(self.folds) - absent):
            inside = self.folds == fold
            predicted = self._predict({fold, *absent}, inverse_penalty)[inside]
            total -= xlogy(1, np.where(self.labels[inside], predicted, 1 - predicted)).sum()
        return total

    def _predict(self, left_out: set[int], inverse_penalty: float) -> Matrix:
        # Leaving out folds i and j serves both i inside j and j inside i.
        key = (frozenset(left_out), inverse_penalty)
        if key not in self._fitted:
            kept = ~np.isin(self.folds, list(left_out))
            regression = Regression.fit(self.design.rows(kept), self.labels[kept], inverse_penalty)
            self._fitted[key] = regression.probabilities(self.design)
        return self._fitted[key]
