"""How a cohort differs from the training cases, by the few aggregates that a saved model holds."""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

import pandas as pd

from lungtmb.evaluation.estimates import Row
from lungtmb.external.scores import ScoredCohort
from lungtmb.prediction.description import Description
from lungtmb.prediction.result import Prediction
from lungtmb.tmb.model import TmbModel
from lungtmb.tmb.regression import Design
from lungtmb.tmb.thresholds import PRIMARY


def cohort_shift(
    scored: ScoredCohort, results: Sequence[Prediction], model: Description
) -> dict[str, Any]:
    """The cohort's `inputs` and slide `color`, each beside those of the training cases."""
    saved, applied = model.targets[PRIMARY].models, scored.fitted[PRIMARY]["models"]
    predictions = scored.predictions[scored.predictions.threshold == PRIMARY]
    rows: dict[object, Row] = {}
    # An input's figures are those of the regression that trained on the most cases.
    for name in sorted(applied, key=lambda name: saved[name].training_cases):
        own = scored.features.case_id.isin(predictions.case_id[predictions[name].notna()])
        if own.any():
            rows |= {row["input"]: row for row in _input_rows(scored.features[own], saved[name])}
    return {"inputs": list(rows.values()), "color": _color(results, model)}


def _input_rows(cases: pd.DataFrame, model: TmbModel) -> Iterator[Row]:
    """A row for each number that a regression takes. For a category's level, means are shares."""
    regression = model.regression
    standardised = regression.standardised(Design.of(cases, regression.inputs))
    for at, (column, coefficient) in enumerate(regression.coefficients.items()):
        mean, scale = regression.means[at], regression.scales[at]
        values = standardised[:, at] * scale + mean
        # A column that never varied is saved with a scale of 1, and gets no weight.
        deviation = 0.0 if scale == 1 and not coefficient else scale
        pooled = math.sqrt((deviation**2 + values.var()) / 2)
        yield {
            "input": column,
            "is_share": column not in regression.inputs,
            "training_cases": model.training_cases,
            "training_mean": mean,
            "training_sd": deviation,
            "cases": len(cases),
            "mean": float(values.mean()),
            "sd": float(values.std()),
            "standardised_difference": float(values.mean() - mean) / pooled if pooled else None,
        }


def _color(results: Sequence[Prediction], model: Description) -> Row | None:
    """How far the colours of the scored slides lie from training's, or None if that is unknown."""
    slides = [slide for each in results if each.image_features is not None for slide in each.slides]
    distances = [slide.color_distance for slide in slides if slide.color_distance is not None]
    if not (distances and (reference := model.training_color)):
        return None
    return {
        "training_slides": reference.slides,
        "usual_distance": reference.usual_distance,
        "slides": len(distances),
        "median_distance": median(distances),
        "beyond_usual": sum(distance > reference.usual_distance for distance in distances),
    }
