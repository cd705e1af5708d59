"""What each feature contributes to a stage-two model."""

import math
from collections.abc import Iterator
from itertools import repeat

import numpy as np
import pandas as pd

from lungtmb.cohort.clinical import LEVELS
from lungtmb.evaluation.rows import Row, estimate_columns
from lungtmb.stats.coefficients import coefficient_inference
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.stats.significance import holm
from lungtmb.tmb.design import Design, Matrix, input_of
from lungtmb.tmb.features import FRACTION_PREFIX
from lungtmb.tmb.regression import Regression

PATTERN_STEP = 0.1  # of the tumour
LIGHT_INVERSE_PENALTY = 1.0


def coefficient_rows(
    regression: Regression,
    training: pd.DataFrame,
    tumor_classes: list[str],
    statistics: StatisticsSettings,
) -> list[Row]:
    """Log odds ratios: the model's own for each standard deviation, and against a reference.

    The penalty that predicts best can shrink effects a long way, so those against a reference
    come from a light one. Holm's adjustment is within each of the two families.
    """
    features = regression.standardised(Design.of(training, regression.inputs))
    constant = np.ptp(features, axis=0) == 0
    own = zip(regression.coefficients, repeat("standard deviation"), np.eye(features.shape[1]))
    families = [
        (regression.inverse_penalty, list(own)),
        (LIGHT_INVERSE_PENALTY, list(_against_references(regression, tumor_classes))),
    ]
    rows: list[Row] = []
    for inverse_penalty, terms in families:
        varying = [term for term in terms if not term[2][constant].any()]
        if varying:
            contrasts, labels = np.array([term[2] for term in varying]), training.high.to_numpy()
            results = coefficient_inference(
                features, labels, inverse_penalty, contrasts, **statistics.model_dump()
            )
            adjusted = holm(p for _, p in results)
            rows += [
                {"term": term, "per": per, "inverse_penalty": inverse_penalty}
                | _with_odds_ratios(estimate)
                | {"p": p, "p_holm": p_holm}
                for (term, per, _), (estimate, p), p_holm in zip(
                    varying, results, adjusted, strict=True
                )
            ]
        rows += [
            {"term": term, "per": per, "reason": "the same in every training case"}
            for term, per, weights in terms
            if weights[constant].any()
        ]
    return rows


def without_inference(rows: list[Row]) -> list[Row]:
    """For inputs that were chosen on the same cases, which would flatter intervals and p."""
    blank = dict.fromkeys(["ci_low", "ci_high", "odds_ratio_low", "odds_ratio_high", "p", "p_holm"])
    return [row | blank | {"reason": "no inference after selection"} for row in rows]


def _with_odds_ratios(estimate: Estimate) -> Row:
    logs = {"": estimate.value, "_low": estimate.ci_low, "_high": estimate.ci_high}
    odds = {f"odds_ratio{end}": None if log is None else math.exp(log) for end, log in logs.items()}
    return {**estimate_columns(estimate), **odds}


def _against_references(
    regression: Regression, tumor_classes: list[str]
) -> Iterator[tuple[str, str, Matrix]]:
    columns = list(regression.coefficients)
    per_unit = dict(zip(columns, np.eye(len(columns)) / regression.scales, strict=True))
    for column in columns:
        if levels := LEVELS.get(input_of(column)):
            yield column, f"against {levels[0]}", per_unit[column]
    # The tumour's shares sum to one, so one can only grow at another's expense.
    patterns = [name for name in tumor_classes if FRACTION_PREFIX + name in columns]
    for name in patterns[1:]:
        gained, lost = (per_unit[FRACTION_PREFIX + each] for each in (name, patterns[0]))
        per = f"{PATTERN_STEP:.0%} of tumour, from {patterns[0]}"
        yield FRACTION_PREFIX + name, per, PATTERN_STEP * (gained - lost)
