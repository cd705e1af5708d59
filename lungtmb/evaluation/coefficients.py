"""What each feature contributes to a stage-two model."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lungtmb.cohort.clinical import LEVELS
from lungtmb.evaluation.rows import Row, estimate_columns
from lungtmb.stats.coefficients import coefficient_inference
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.tmb.design import Design, Matrix, input_of
from lungtmb.tmb.features import FRACTION_PREFIX
from lungtmb.tmb.regression import Regression

PATTERN_STEP = 0.1  # of the tumour


def coefficient_rows(
    regression: Regression,
    training: pd.DataFrame,
    tumor_classes: list[str],
    statistics: StatisticsSettings,
) -> Iterator[Row]:
    """Log odds ratios for each standard deviation, as in the paper, and against a reference."""
    terms = list(_terms(regression, tumor_classes))
    features = regression.standardised(Design.of(training, regression.inputs))
    results = coefficient_inference(
        features,
        training.high.to_numpy(),
        regression.inverse_penalty,
        np.array([weights for *_, weights in terms]),
        **statistics.model_dump(),
    )
    constant = np.ptp(features, axis=0) == 0
    for (term, per, weights), (estimate, p) in zip(terms, results, strict=True):
        if weights[constant].any():
            yield {"term": term, "per": per, "reason": "the same in every training case"}
            continue
        logs = estimate_columns(estimate)
        odds = {
            f"odds_ratio{suffix}": None if log is None else math.exp(log)
            for suffix, log in {
                "": estimate.value,
                "_low": estimate.ci_low,
                "_high": estimate.ci_high,
            }.items()
        }
        yield {"term": term, "per": per, **logs, **odds, "p": p}


def _terms(regression: Regression, tumor_classes: list[str]) -> Iterator[tuple[str, str, Matrix]]:
    columns = list(regression.coefficients)
    per_deviation = np.eye(len(columns))
    per_unit = dict(zip(columns, per_deviation / regression.scales, strict=True))
    for column, weights in zip(columns, per_deviation, strict=True):
        yield column, "standard deviation", weights
    for column in columns:
        if levels := LEVELS.get(input_of(column)):
            yield column, f"against {levels[0]}", per_unit[column]
    # The tumour's shares sum to one, so one can only grow at another's expense.
    patterns = [name for name in tumor_classes if FRACTION_PREFIX + name in columns]
    for name in patterns[1:]:
        gained, lost = (per_unit[FRACTION_PREFIX + each] for each in (name, patterns[0]))
        per = f"{PATTERN_STEP:.0%} of tumour, from {patterns[0]}"
        yield FRACTION_PREFIX + name, per, PATTERN_STEP * (gained - lost)
