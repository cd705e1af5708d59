"""Chooses a penalty and inputs by cross-validation, nested so that the choice flatters nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from lungtmb.tmb.design import Design, Matrix, input_of
from lungtmb.tmb.regression import Regression, bare_newton

MIN_FOLDS_PER_CLASS = 3  # nesting leaves two folds out, and a fit needs both classes


@dataclass(frozen=True)
class CrossValidation:
    """Candidates are the penalties, and with `drops_inputs` also each number of inputs."""

    design: Design
    labels: NDArray[np.bool_]
    folds: NDArray[np.int64]
    inverse_penalties: Sequence[float]
    drops_inputs: bool = False
    _predictions: dict[frozenset[int], Matrix] = field(default_factory=dict)

    def best_regression(self) -> Regression:
        """The candidate of lowest cross-validated log loss, fitted on every case."""
        best = list(self._candidates(set()))[self._best(absent=set())]
        return Regression.fit(self.design.only(best.inputs), self.labels, best.inverse_penalty)

    def nested_probabilities(self) -> Matrix:
        """Each fold, predicted by a model whose choice, scaling and fit never saw it."""
        probabilities = np.empty(len(self.labels))
        for fold in set(self.folds):
            inside = self.folds == fold
            probabilities[inside] = self._predict({fold})[self._best(absent={fold}), inside]
        return probabilities

    def _best(self, absent: set[int]) -> int:
        log_likelihoods = []
        for fold in sorted(set(self.folds) - absent):
            inside = self.folds == fold
            predicted = self._predict({fold, *absent})[:, inside]
            of_truth = np.where(self.labels[inside], predicted, 1 - predicted)
            log_likelihoods.append(xlogy(1, of_truth).sum(axis=1))
        return int(np.argmax(np.sum(log_likelihoods, axis=0)))

    def _predict(self, left_out: set[int]) -> Matrix:
        """Candidates by cases. Leaving out i and j serves both i inside j and j inside i."""
        key = frozenset(left_out)
        if key not in self._predictions:
            fitted = self._candidates(left_out)
            self._predictions[key] = np.array([each.probabilities(self.design) for each in fitted])
        return self._predictions[key]

    def _candidates(self, left_out: set[int]) -> Iterator[Regression]:
        kept = ~np.isin(self.folds, list(left_out))
        design, labels = self.design.rows(kept), self.labels[kept]
        for inverse_penalty in self.inverse_penalties:
            yield (regression := Regression.fit(design, labels, inverse_penalty, bare_newton))
            while self.drops_inputs and len(regression.inputs) > 1:
                fewer = design.only(set(regression.inputs) - {_weakest_input(regression)})
                yield (regression := Regression.fit(fewer, labels, inverse_penalty, bare_newton))


def _weakest_input(regression: Regression) -> str:
    """The levels of a category stay or go together."""
    strength = dict.fromkeys(regression.inputs, 0.0)
    for column, coefficient in regression.coefficients.items():
        strength[input_of(column)] += coefficient**2
    return min(strength, key=strength.__getitem__)
