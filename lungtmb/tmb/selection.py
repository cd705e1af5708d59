"""Chooses a regression's penalty and inputs by cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, logit

from lungtmb.tmb.blocks import input_of
from lungtmb.tmb.regression import Design, Matrix, Regression, Solver, solve, solve_quickly

MIN_FOLDS_PER_CLASS = 3  # nesting leaves two folds out, and a fit needs both classes


@dataclass(frozen=True)
class CrossValidation:
    """The cross-validation of a regression with one penalty, which may also choose its inputs."""

    design: Design
    labels: NDArray[np.bool_]
    folds: NDArray[np.int64]
    inverse_penalty: float
    drops_inputs: bool = False  # then each number of inputs is a candidate
    _logits: dict[frozenset[int], Matrix] = field(default_factory=dict)

    def regression(self) -> Regression:
        """The best candidate, fitted on every case."""
        return list(self._candidates(self.folds >= 0, solve))[self._best(absent=set())]

    def probabilities(self) -> Matrix:
        """Each case's probability from a model whose inputs, scaling and fit never saw its fold."""
        logits = np.empty(len(self.labels))
        for fold in set(self.folds):
            inside = self.folds == fold
            logits[inside] = self._predict({fold})[self._best(absent={fold}), inside]
        return np.asarray(expit(logits))

    def log_likelihoods(self, absent: set[int]) -> Matrix:
        """Each candidate's cross-validated log likelihood, without the `absent` folds."""
        signs = np.where(self.labels, 1, -1)
        by_fold = [
            log_expit(signs * self._predict({fold, *absent}))[:, self.folds == fold].sum(axis=1)
            for fold in sorted(set(self.folds) - absent)
        ]
        return np.asarray(np.sum(by_fold, axis=0))

    def _best(self, absent: set[int]) -> int:
        return int(np.argmax(self.log_likelihoods(absent))) if self.drops_inputs else 0

    def _predict(self, left_out: set[int]) -> Matrix:
        """Candidates by cases. Leaving out i and j serves both i inside j and j inside i."""
        key = frozenset(left_out)
        if key not in self._logits:
            kept = ~np.isin(self.folds, list(left_out))
            # A fold rich in TMB-high cases leaves its model poor in them. Uncorrected, that
            # drags the pooled AUC of a useless model down to 0.41.
            prevalence_shift = logit(self.labels.mean()) - logit(self.labels[kept].mean())
            logits = [each.logits(self.design) for each in self._candidates(kept, solve_quickly)]
            self._logits[key] = np.array(logits) + prevalence_shift
        return self._logits[key]

    def _candidates(self, kept: NDArray[np.bool_], solver: Solver) -> Iterator[Regression]:
        design, labels = self.design.rows(kept), self.labels[kept]
        yield (regression := Regression.fit(design, labels, self.inverse_penalty, solver))
        while self.drops_inputs and len(regression.inputs) > 1:
            fewer = design.only(set(regression.inputs) - {_weakest_input(regression)})
            yield (regression := Regression.fit(fewer, labels, self.inverse_penalty, solver))


def best_penalty(
    design: Design, labels: NDArray[np.bool_], folds: NDArray[np.int64], candidates: Sequence[float]
) -> float:
    """The inverse penalty among `candidates` with the highest cross-validated likelihood."""

    def merit(inverse_penalty: float) -> float:
        return CrossValidation(design, labels, folds, inverse_penalty).log_likelihoods(set()).item()

    return max(candidates, key=merit) if len(candidates) > 1 else candidates[0]


def _weakest_input(regression: Regression) -> str:
    """The levels of a category stay or go together."""
    strength = dict.fromkeys(regression.inputs, 0.0)
    for column, coefficient in regression.coefficients.items():
        strength[input_of(column)] += coefficient**2
    return min(strength, key=strength.__getitem__)
