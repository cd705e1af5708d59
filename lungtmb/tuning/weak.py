"""WS-S1's AUC for one setting or one share of the training cases."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from lungtmb.evaluation.estimates import case_auc
from lungtmb.models.weakly_supervised import LabelledCase, why_untrainable
from lungtmb.models.ws_s1.model import TrainWeakSettings, WsS1
from lungtmb.pipeline.parallel import map_inference
from lungtmb.stats.estimate import Estimate, StatisticsSettings

DEVELOPMENT = "development"


def ws_s1_aucs(
    sets: Sequence[Sequence[LabelledCase]],
    subsets: Mapping[str, Sequence[LabelledCase]],
    settings: TrainWeakSettings,
    statistics: StatisticsSettings,
) -> dict[str, Estimate]:
    """Each subset's AUC. A case is scored by the network of the set that its `fold` numbers."""
    if reason := why_untrainable(sets):
        return dict.fromkeys(subsets, Estimate.undefined(reason))
    model = WsS1.trained_on(sets, settings)

    def score(case: LabelledCase) -> float:
        return model.logits(case.slides)[case.fold]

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
