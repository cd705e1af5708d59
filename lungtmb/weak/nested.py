"""The scores that a study would have had without each fold of nested cross-validation."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import pandas as pd

from lungtmb.learning.saved import WEIGHTS_FILE
from lungtmb.pipeline.parallel import map_inference
from lungtmb.weak.bags import Case, why_untrainable
from lungtmb.weak.embedded import EmbeddingModels
from lungtmb.weak.scoring import FoldModels


def scores_without_each_fold(
    cases: Mapping[str, Case],
    train: Callable[[Sequence[Sequence[Case]]], list[Path]],
    load: Callable[[list[Path]], FoldModels | EmbeddingModels],
) -> pd.DataFrame:
    """A row for each case and a column for each fold, all NaN if the cases are too few.

    In column i, a case of fold j has the score of a model that saw neither fold. For j = i that
    is a test score, and otherwise the out-of-fold score that stage two learns from. One model
    serves both (i, j) and (j, i), so five folds take 15 models and not 30.
    """
    folds = sorted({case.fold for case in cases.values()})
    scores = pd.DataFrame(index=list(cases), columns=folds, dtype=float)
    pairs = list(combinations_with_replacement(folds, 2))
    sets = [[case for case in cases.values() if case.fold not in pair] for pair in pairs]
    if why_untrainable(sets):
        return scores
    for number, ((first, second), fit) in enumerate(zip(pairs, train(sets), strict=True), 1):
        unseen = {name: case for name, case in cases.items() if case.fold in (first, second)}
        slides: list[Any] = [case.slides for case in unseen.values()]
        task = f"Scores of model {number} of {len(sets)}"
        logits = map_inference(load([fit / WEIGHTS_FILE]).case_logits, slides, task)
        for (name, case), (logit,) in zip(unseen.items(), logits, strict=True):
            scores.loc[name, second if case.fold == first else first] = logit
    return scores
