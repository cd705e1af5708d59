"""The raters of annotated patches against each other."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungtmb.evaluation.estimates import guarded_over_patches
from lungtmb.slides.annotations.labels import UNLABELLED, Labels
from lungtmb.slides.settings import ClassSettings
from lungtmb.stats.agreement import consensus_share, fleiss_kappa
from lungtmb.stats.estimate import StatisticsSettings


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
