"""LungCNN-Histo's own numbering of the classes, and the weights that correct its lean to some."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

SMALLEST_PROBABILITY = 1e-7


def renumbered(
    labels: NDArray[Any], names: Sequence[str], new_names: Sequence[str]
) -> NDArray[np.intp]:
    """Turns positions in `names` into positions in `new_names`, or -1 where it lacks the class."""
    return np.asarray(pd.Index(new_names).get_indexer(names)[labels])


def fit_class_weights(
    labels: NDArray[np.integer], probabilities: NDArray[np.floating], shrinkage: float
) -> NDArray[np.float64]:
    """The weight of each class that maximises the class-balanced likelihood of `labels`.

    A class absent from `labels` keeps weight 1. `shrinkage` pulls log weights towards 0, which
    keeps them finite on cleanly separated patches.
    """
    from scipy.optimize import minimize  # slow to import
    from scipy.special import log_softmax

    present, truth, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = np.ones(probabilities.shape[1])
    if len(present) < 2:
        return weights
    # Absent classes stay out of the softmax, or every present class would outgrow them.
    log_scores = np.log(np.maximum(probabilities[:, present], SMALLEST_PROBABILITY), dtype=float)
    share = 1 / (len(present) * counts[truth])

    def loss_and_gradient(log_weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        fitted = log_softmax(log_scores + log_weights, axis=1)
        loss = -share @ fitted[np.arange(len(truth)), truth]
        gradient = share @ np.exp(fitted) - 1 / len(present)
        return loss + shrinkage * log_weights @ log_weights / 2, gradient + shrinkage * log_weights

    weights[present] = np.exp(minimize(loss_and_gradient, np.zeros(len(present)), jac=True).x)
    return weights
