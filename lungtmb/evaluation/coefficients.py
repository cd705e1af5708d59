"""What each feature contributes to a stage-two model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from lungtmb.cohort.settings import GAP, LEVELS
from lungtmb.cohort.target import FEWEST_CASES
from lungtmb.evaluation.estimates import Row, estimate_columns
from lungtmb.stats.coefficients import LogisticFits, coefficient_inference
from lungtmb.stats.estimate import Estimate, StatisticsSettings
from lungtmb.tmb.blocks import fraction_column, input_of, level_of
from lungtmb.tmb.regression import Design, Matrix, Regression

PER_DEVIATION = "standard deviation"
PATTERN_STEP = 0.1  # of the tumour
LIGHT_INVERSE_PENALTY = 1.0
CONSTANT = "the same in every training case"
RARE = f"under {FEWEST_CASES} training cases at one of the two levels"
NARROW = "one of the two fractions never varies by that much"


class _Term(NamedTuple):
    """A coefficient, or a contrast of several, and what it is measured against."""

    name: str
    per: str
    weights: Matrix  # of the coefficients
    obstacle: str | None  # why the training cases cannot measure it


def coefficient_rows(
    regression: Regression,
    training: pd.DataFrame,
    tumor_classes: list[str],
    statistics: StatisticsSettings,
    why_no_inference: str | None = None,
) -> list[Row]:
    """Log odds ratios: the model's own for each standard deviation, and against a reference.

    The penalty that predicts best can shrink effects a long way, so those against a reference
    come from a light one. Holm's adjustment is within each of the two families. With
    `why_no_inference`, that reason stands in place of the intervals and p-values.
    """
    features = regression.standardised(Design.of(training, regression.inputs))
    own = [
        _Term(name, PER_DEVIATION, weights, None if np.ptp(column) else CONSTANT)
        for name, weights, column in zip(
            regression.coefficients, np.eye(features.shape[1]), features.T, strict=True
        )
    ]
    families = [
        (regression.inverse_penalty, own),
        (LIGHT_INVERSE_PENALTY, list(_against_references(regression, training, tumor_classes))),
    ]
    rows, high = list[Row](), training.high.to_numpy()
    for inverse_penalty, terms in families:
        if usable := [term for term in terms if not term.obstacle]:
            contrasts = np.array([term.weights for term in usable])
            if why_no_inference:
                (fit,) = LogisticFits(features, inverse_penalty).fit(high[None])
                values = (contrasts @ fit[1:]).tolist()
                results = [_columns(Estimate(value, reason=why_no_inference)) for value in values]
            else:
                tested = coefficient_inference(
                    features, high, inverse_penalty, contrasts, **statistics.model_dump()
                )
                results = [_columns(*each) for each in tested]
            rows += [
                {"term": term.name, "per": term.per, "inverse_penalty": inverse_penalty} | result
                for term, result in zip(usable, results, strict=True)
            ]
        rows += [{"term": name, "per": per, "reason": why} for name, per, _, why in terms if why]
    return rows


def _columns(
    estimate: Estimate,
    p: float | None = None,
    holm: Estimate | None = None,
    p_holm: float | None = None,
) -> Row:
    low, high = (holm.ci_low, holm.ci_high) if holm else (None, None)
    tests = {"p": p, "p_holm": p_holm, "holm_low": low, "holm_high": high}
    logs = {"": estimate.value, "_low": estimate.ci_low, "_high": estimate.ci_high}
    odds = {f"odds_ratio{end}": None if log is None else math.exp(log) for end, log in logs.items()}
    papers = {name: getattr(estimate, name) for name in ("percentile_low", "percentile_high")}
    return {**estimate_columns(estimate), **papers, **odds, **tests}


def _against_references(
    regression: Regression, training: pd.DataFrame, tumor_classes: list[str]
) -> Iterator[_Term]:
    columns = list(regression.coefficients)
    per_unit = dict(zip(columns, np.eye(len(columns)) / regression.scales, strict=True))
    for column, mean in zip(columns, regression.means, strict=True):
        if levels := LEVELS.get(input_of(column)):
            at_reference = (training[input_of(column)] == levels[0]).sum()
            rare = min(round(mean * len(training)), at_reference) < FEWEST_CASES
            yield _Term(column, f"against {levels[0]}", per_unit[column], RARE if rare else None)
        elif level := level_of(column):
            values, reference = training[input_of(column)], "the average known case"
            sides = [values.isna(), values.notna()]
            if level != GAP:
                reference = regression.references[input_of(column)]
                sides = [values == level, values == reference]
            rare = min(side.sum() for side in sides) < FEWEST_CASES
            yield _Term(column, f"against {reference}", per_unit[column], RARE if rare else None)
    # The tumour's shares sum to one, so one can only grow at another's expense.
    patterns = [name for name in tumor_classes if fraction_column(name) in columns]
    for name in patterns[1:]:
        gained, lost = fraction_column(name), fraction_column(patterns[0])
        narrow = min(np.ptp(training[gained]), np.ptp(training[lost])) < PATTERN_STEP
        per = f"{PATTERN_STEP:.0%} of tumour, from {patterns[0]}"
        weights = PATTERN_STEP * (per_unit[gained] - per_unit[lost])
        yield _Term(gained, per, weights, NARROW if narrow else None)
