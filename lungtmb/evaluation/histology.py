"""LungCNN-Histo against the raters' consensus, and the raters against each other."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungtmb.evaluation.estimates import guarded_over_patches
from lungtmb.models.histology.calibration import renumbered
from lungtmb.slides.annotations.labels import UNLABELLED, Labels
from lungtmb.slides.settings import ClassSettings
from lungtmb.stats.agreement import consensus_share, fleiss_kappa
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


def concordance_metrics(
    slides: Iterable[tuple[str, list[Labels]]],
    classes: ClassSettings,
    statistics: StatisticsSettings,
) -> dict[str, Any]:
    """Fleiss' kappas among the raters, and each class's share of full agreement.

    `slides` gives each slide's case, which is the unit of resampling, and its raters' labels.
    """
    ratings, groups = _shared_patches(slides)
    absent = ratings == UNLABELLED
    tumor = np.isin(ratings, [classes.names.index(name) for name in classes.tumor])
    only_tumor, no_tumor = (tumor | absent).all(axis=1), ~tumor.any(axis=1)
    questions = {
        "all": (ratings, groups),
        "tumor_or_not": (np.where(absent, ratings, tumor), groups),
        "tumor_subtypes": (ratings[only_tumor], groups[only_tumor]),
        "non_tumor": (ratings[no_tumor], groups[no_tumor]),
    }
    resampling, cases = statistics.model_dump(), len(np.unique(groups))
    kappas = {name: fleiss_kappa(*patches, **resampling) for name, patches in questions.items()}
    shares = {
        name: consensus_share(ratings, index, groups, **resampling)
        for index, name in enumerate(classes.names)
    }
    return {"cells": len(ratings)} | {
        key: {name: guarded_over_patches(each, cases).to_json() for name, each in estimates.items()}
        for key, estimates in {"kappa": kappas, "consensus": shares}.items()
    }


def _shared_patches(slides: Iterable[tuple[str, list[Labels]]]) -> tuple[Labels, NDArray[np.intp]]:
    """Labels as patches by raters, padded where a slide has fewer, and each patch's case."""
    cases, tables = [], []
    for case, raters in slides:
        stacked = np.stack(raters, axis=-1)
        tables.append(stacked[(stacked != UNLABELLED).all(axis=-1) & (len(raters) > 1)])
        cases.append(case)
    most = max(table.shape[1] for table in tables)
    padded = [
        np.pad(t, ((0, 0), (0, most - t.shape[1])), constant_values=UNLABELLED) for t in tables
    ]
    groups = np.repeat(np.unique(cases, return_inverse=True)[1], [len(table) for table in tables])
    return np.concatenate(padded), groups
