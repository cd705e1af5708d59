"""Each stage-two model's probability for a case, with what moved it and how firm it is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from lungtmb.prediction.model.description import FittedTarget, RankedModel
from lungtmb.prediction.result import ModelScore, TargetScores
from lungtmb.report import wording
from lungtmb.tmb.blocks import Kind, of_kind
from lungtmb.tmb.model import contributions, fold_probabilities, missing_inputs, score_case

Inputs = Mapping[str, Any]

NEAREST_TO_CERTAIN = 1e-15  # where log odds are still finite


def score_target(
    target: FittedTarget, features: Inputs, by_replica: Sequence[Inputs]
) -> TargetScores:
    """`by_replica` has the image features that each replica would give alone."""
    models = {name: target.models[name] for name in target.best_first()}
    probabilities = score_case(features, models)
    mapped = {name for replica in by_replica for name in replica}
    others = {name: value for name, value in features.items() if name not in mapped}
    alone = [score_case({**others, **replica}, models) for replica in by_replica]
    scores = {
        name: _explained(
            models[name],
            features,
            probability,
            [each.get(name) for each in alone]
            if mapped & {*models[name].regression.inputs}
            else [],
        )
        for name, probability in probabilities.items()
    }
    return TargetScores(
        threshold=target.threshold,
        unit=target.unit,
        headline_model=next(iter(scores), None),
        models=scores,
        missing_inputs={
            n: missing_inputs(features, m) for n, m in models.items() if n not in scores
        },
    )


def _explained(
    model: RankedModel, features: Inputs, probability: float, by_replica: list[float | None]
) -> ModelScore:
    parts, baseline = contributions(features, model), model.regression.intercept
    by_fold, averaging = [], 0.0
    if of_kind(Kind.SCORE, parts):
        by_fold = fold_probabilities(features, model)
        log_odds = logit(np.clip(probability, NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN))
        averaging = log_odds - baseline - sum(parts.values())
    names = wording.target()
    return ModelScore(
        probability=probability,
        call=names.high if probability >= model.operating_point else names.low,
        operating_point=model.operating_point,
        development_auc=model.development_auc,
        development_cases=model.development_cases,
        baseline=baseline,
        contributions=parts,
        fold_averaging=averaging,
        replica_probabilities=by_replica,
        fold_probabilities=by_fold,
    )
