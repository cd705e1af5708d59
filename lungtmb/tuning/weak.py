"""WS-S1's AUC for one setting or one share of the training cases."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from lungtmb.evaluation.few_cases import case_auc
from lungtmb.learning.saved import WEIGHTS_FILE
from lungtmb.pipeline.parallel import map_inference
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.weak.bags import LabelledCase, why_untrainable
from lungtmb.weak.scoring import FoldModels
from lungtmb.weak.settings import WeakSettings
from lungtmb.weak.training import train_networks

DEVELOPMENT = "development"


def weak_aucs(
    sets: Sequence[Sequence[LabelledCase]],
    subsets: Mapping[str, Sequence[LabelledCase]],
    settings: WeakSettings,
    statistics: StatisticsSettings,
) -> dict[str, Estimate]:
    """Each subset's AUC. A case is scored by the network of the set that its `fold` numbers."""
    if reason := why_untrainable(sets):
        return dict.fromkeys(subsets, Estimate.undefined(reason))
    weights = [fit / WEIGHTS_FILE for fit in train_networks(sets, settings)]
    models = FoldModels.of(weights, settings.network)

    def score(case: LabelledCase) -> float:
        return models.case_logits(case.slides)[case.fold]

    return {
        subset: case_auc(
            pd.Series([case.label for case in cases], dtype=bool),
            pd.Series(map_inference(score, cases, f"WS-S1 scores, {subset}"), dtype=float),
            statistics,
        )
        for subset, cases in subsets.items()
    }


def share_of(cases: Sequence[LabelledCase], share: float, seed: int) -> list[LabelledCase]:
    """That share of each class, in the given order. A larger share holds every smaller one."""
    shuffled = np.random.default_rng(seed).permutation(len(cases)).tolist()
    kept = []
    for label in (False, True):
        numbers = [number for number in shuffled if cases[number].label == label]
        kept += numbers[: math.ceil(round(share * len(numbers), 6))]
    return [cases[number] for number in sorted(kept)]
