"""Keeps a model's answers at two thresholds from contradicting each other.

Each threshold has its own regression and operating point. Left alone, they could find 323
mutations likelier than 200, or call a case high at 323 and low at 200. The primary threshold's
answer stands, and the other's probability moves as little as it takes to agree with it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lungtmb.tmb.model import TmbModel, score_case

PRIMARY = "primary"  # the name of the target that gives the headline
MARGIN = 1e-9  # keeps a probability on its side of an operating point through a CSV file


class AtThreshold(NamedTuple):
    """The regressions of one threshold, which is None for a target other than TMB."""

    threshold: float | None
    models: Mapping[str, TmbModel]


def score_in_agreement(
    features: Mapping[str, Any], own: AtThreshold, primary: AtThreshold
) -> dict[str, float]:
    """`score_case` at any threshold, in agreement with the case's scores at the primary one."""
    scores = score_case(features, own.models)
    if own.threshold == primary.threshold:
        return scores
    return agreeing(scores, own, score_case(features, primary.models), primary)


def agreeing(
    scores: Mapping[str, float],
    own: AtThreshold,
    primary_scores: Mapping[str, float],
    primary: AtThreshold,
) -> dict[str, float]:
    """A case's `scores` by model, each in agreement with that model's at the primary threshold."""
    agreed = dict(scores)
    if not own.threshold or not primary.threshold or own.threshold == primary.threshold:
        return agreed
    for name, score in scores.items():
        if np.isnan(score) or np.isnan(given := primary_scores.get(name, np.nan)):
            continue
        cut = own.models[name].operating_point
        is_high = given >= primary.models[name].operating_point
        if own.threshold < primary.threshold:
            agreed[name] = max(score, given, min(cut + MARGIN, 1) if is_high else 0)
        else:
            agreed[name] = min(score, given, 1 if is_high else max(cut - MARGIN, 0))
    return agreed


def nested_in_order(rows: pd.DataFrame, thresholds: Mapping[str, float | None]) -> pd.DataFrame:
    """Nested cross-validation's rows, with their probabilities in order. They make no calls."""
    if rows.threshold.nunique() < 2:
        return rows
    rows = rows.reset_index(drop=True)
    of_primary = rows.probability.where(rows.threshold == PRIMARY)
    given = of_primary.groupby([rows.case_id, rows.repeat, rows.model]).transform("first")
    steps = rows.threshold.map(thresholds) - thresholds[PRIMARY]
    bounded = rows.probability.clip(given.where(steps < 0), given.where(steps > 0))
    return rows.assign(probability=bounded)
