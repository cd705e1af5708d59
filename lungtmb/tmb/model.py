"""A fitted stage-two model, and the one function that scores a case."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.tmb.design import Design
from lungtmb.tmb.features import FOLD_PREFIX
from lungtmb.tmb.regression import Regression
from lungtmb.tmb.settings import WEAK_BLOCK


@dataclass(frozen=True)
class TmbModel:
    regression: Regression
    operating_point: float  # TMB-high is called at this probability and above
    training_cases: int


def score_case(features: Mapping[str, Any], models: Mapping[str, TmbModel]) -> dict[str, float]:
    """The probability of TMB-high from each model whose inputs the case has.

    Stage two learnt from the scores of single WS-S1 fold models, which spread wider than their
    mean. So it is applied to each fold's score, and the probabilities are averaged.
    """
    folds = [{WEAK_BLOCK: features[name]} for name in features if name.startswith(FOLD_PREFIX)]
    versions = [{**features, **fold} for fold in folds or [{}]]
    probabilities = {}
    for name, model in models.items():
        inputs = model.regression.inputs
        if all(pd.notna(versions[0].get(feature)) for feature in inputs):
            each = [model.regression.probabilities(Design.of(v, inputs)) for v in versions]
            probabilities[name] = float(np.mean(each))
    return probabilities
