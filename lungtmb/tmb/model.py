"""A fitted stage-two model, and the one function that scores a case."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.cohort.settings import GAP, LEVELS
from lungtmb.tmb.blocks import fold_columns, input_of, level_column
from lungtmb.tmb.regression import Design, Regression


@dataclass(frozen=True)
class TmbModel:
    """A fitted regression of stage two, with the probability at which it makes its call."""

    regression: Regression
    operating_point: float  # TMB-high is called at this probability and above
    training_cases: int
    # From its training cases. A model that records neither takes every level and imputes nothing.
    levels: dict[str, list[str]] = field(default_factory=dict, kw_only=True)  # that it scores
    gaps: dict[str, int] = field(default_factory=dict, kw_only=True)  # by input that it imputes


def score_case(features: Mapping[str, Any], models: Mapping[str, TmbModel]) -> dict[str, float]:
    """The probability of TMB-high from each model that has its inputs and knows their levels."""
    versions = _versions(features)
    return {
        name: float(np.mean(_probabilities(versions, model)))
        for name, model in models.items()
        if not missing_inputs(features, model) and not rare_levels(features, model)
    }


def missing_inputs(features: Mapping[str, Any], model: TmbModel) -> list[str]:
    """The model's inputs for which the case has no value, and which it does not impute."""
    first = _versions(features)[0]
    needed = (name for name in model.regression.inputs if name not in model.gaps)
    return [name for name in needed if pd.isna(first.get(name))]


def imputed_inputs(features: Mapping[str, Any], model: TmbModel) -> list[str]:
    """The model's inputs for which the case has no value, and which it imputes."""
    used = set(map(input_of, model.regression.coefficients))
    return [name for name in model.gaps if name in used and pd.isna(features.get(name))]


def rare_gaps(features: Mapping[str, Any], model: TmbModel) -> list[str]:
    """The `imputed_inputs` whose gaps the model has hardly seen, and which so count for nothing."""
    terms = model.regression.coefficients
    return [n for n in imputed_inputs(features, model) if level_column(n, GAP) not in terms]


def rare_levels(features: Mapping[str, Any], model: TmbModel) -> dict[str, str]:
    """The case's level of each category at which the model has hardly seen a case."""
    given = {name: features[name] for name in model.levels if pd.notna(features.get(name))}
    return {
        name: level
        for name, level in given.items()
        # Any other sex or smoking status is a fault, which scoring raises.
        if level not in model.levels[name] and level in LEVELS.get(name, [level])
    }


def fold_probabilities(features: Mapping[str, Any], model: TmbModel) -> list[float]:
    """The probability with each fold's members of the image models in place of the final ones."""
    return _probabilities(_by_fold(features), model)


def contributions(features: Mapping[str, Any], model: TmbModel) -> dict[str, float]:
    """Each input's log odds against the average training case."""
    parts = [model.regression.contributions(each) for each in _designs(_versions(features), model)]
    return {name: float(np.mean([part[name] for part in parts])) for name in parts[0]}


def deviations(features: Mapping[str, Any], model: TmbModel) -> dict[str, float]:
    """How many training standard deviations each numeric input lies above the training mean."""
    regression, designs = model.regression, _designs(_versions(features), model)
    means = np.vstack([regression.standardised(each) for each in designs]).mean(axis=0)
    columns = zip(regression.coefficients, means.tolist(), strict=True)
    return {
        # Imputed cases lie at the mean, and so shrink the regression's own scale.
        name: deviation * math.sqrt(1 - model.gaps.get(name, 0) / model.training_cases)
        for name, deviation in columns
        if name in regression.inputs
    }


def _probabilities(versions: list[dict[str, Any]], model: TmbModel) -> list[float]:
    return [model.regression.probabilities(each).item() for each in _designs(versions, model)]


def _designs(versions: list[dict[str, Any]], model: TmbModel) -> list[Design]:
    return [Design.of(version, model.regression.inputs) for version in versions]


def _versions(features: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The features as they are; or for a model saved without final networks, each fold's."""
    # One final score is enough: a case may lack the images that another model reads.
    has_final = any(pd.notna(features.get(score)) for score in fold_columns(features))
    return [dict(features)] if has_final else _by_fold(features)


def _by_fold(features: Mapping[str, Any]) -> list[dict[str, Any]]:
    scores = fold_columns(features)
    return [
        {**features, **{score: features[name] for score, name in zip(scores, names, strict=True)}}
        for names in zip(*scores.values(), strict=True)
    ] or [dict(features)]
