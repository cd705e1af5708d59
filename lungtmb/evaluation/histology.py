"""LungCNN-Histo against the raters' consensus."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungtmb.evaluation.estimates import guarded_over_patches
from lungtmb.models.histology.calibration import renumbered
from lungtmb.stats.estimate import Estimate, StatisticsSettings
from lungtmb.stats.roc import one_vs_rest_aucs

CALIBRATION = "calibration slides"  # the development cases that LungCNN-Histo did not train on


def histology_metrics(
    labels: NDArray[np.int8],
    probabilities: NDArray[np.float32],
    groups: NDArray[np.int32],
    names: list[str],
    model_classes: list[str],
    statistics: StatisticsSettings,
) -> dict[str, Any]:
    """Each class's AUC against the rest, and their mean, on patches where the raters agree.

    `labels` index `names`, the columns of `probabilities` are `model_classes`, and `groups` has
    each patch's case.
    """
    columns = renumbered(labels, names, model_classes)
    by_class, mean = one_vs_rest_aucs(columns, probabilities, groups, **statistics.model_dump())
    estimates = dict.fromkeys(names, Estimate.undefined("LungCNN-Histo did not learn this class"))
    estimates |= dict(zip(model_classes, by_class, strict=True)) | {"mean": mean}
    for index in set(range(len(model_classes))) - set(np.unique(columns)):
        estimates[model_classes[index]] = Estimate.undefined(
            "no patch that all raters gave this class"
        )
    cases = len(np.unique(groups))
    return {
        "cases": cases,
        "cases_with": {name: len(np.unique(groups[labels == i])) for i, name in enumerate(names)},
        "cells": len(labels),
        "model_classes": len(model_classes),
        "auc": {
            name: guarded_over_patches(each, cases).to_json() for name, each in estimates.items()
        },
    }


def confusion(
    labels: NDArray[np.int8],
    probabilities: NDArray[np.float32],
    names: list[str],
    model_classes: list[str],
) -> pd.DataFrame:
    """The number of patches for each pair of reference and predicted class."""
    predicted = renumbered(probabilities.argmax(axis=1), model_classes, names)
    patches = np.bincount(labels.astype(int) * len(names) + predicted, minlength=len(names) ** 2)
    pairs = pd.MultiIndex.from_product([names, names], names=["reference", "predicted"])
    return pd.DataFrame({"cells": patches}, pairs).reset_index()
