"""A fitted stage-two model, and the one function that scores a case."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.tmb.features import FOLD_PREFIX
from lungtmb.tmb.regression import Design, Regression
from lungtmb.tmb.settings import WEAK_BLOCK


@dataclass(frozen=True)
class TmbModel:
    inputs: list[str]
    regression: Regression
    inverse_penalty: float
    operating_point: float  # TMB-high is called at this probability and above
    training_cases: int


def score_case(features: Mapping[str, Any], models: Mapping[str, TmbModel]) -> dict[str, float]:
    """The probability of TMB-high from each model whose inputs the case has.

    Stage two learnt from the scores of single WS-S1 fold models, which spread wider than their
    mean. So it is applied to each fold's score, and the probabilities are averaged.
    """
    folds = [{WEAK_BLOCK: features[name]} for name in features if name.startswith(FOLD_PREFIX)]
    versions = [{**features, **fold} for fold in folds or [{}]]
    return {
        name: float(
            np.mean([model.regression.probabilities(Design.of(v, model.inputs)) for v in versions])
        )
        for name, model in models.items()
        if all(pd.notna(versions[0].get(feature)) for feature in model.inputs)
    }
