"""From a case's examined slides to its prediction, or to the reasons why it gets no score."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import CaseImages, ImageModel
from lungtmb.prediction.case import Case
from lungtmb.prediction.description import HEADLINE_TARGET, Description, FittedTarget, RankedModel
from lungtmb.prediction.images import EmbeddedSlide, ExaminedSlide
from lungtmb.prediction.notices import (
    embedding_notices,
    input_notices,
    least_area,
    marking,
    notices,
    unfit_slides,
    why_no_headline,
)
from lungtmb.prediction.result import (
    EmbeddingFacts,
    Fractions,
    ModelScore,
    Prediction,
    TargetScores,
)
from lungtmb.prediction.saved import Networks, SavedModel
from lungtmb.report.wording import NamedTarget
from lungtmb.scoring import (
    Features,
    Refusal,
    examine_case,
    fractions,
    patches_by_replica,
    pooled,
    tumor_mm2,
    why_held_back,
    why_too_small,
)
from lungtmb.slides.settings import area_mm2
from lungtmb.tmb.blocks import Feature, Kind, of_kind
from lungtmb.tmb.model import contributions, fold_probabilities, missing_inputs, score_case


def assess(
    case: Case,
    slides: Sequence[ExaminedSlide],
    embedded: Sequence[EmbeddedSlide],
    saved: SavedModel,
    networks: Networks,
) -> Prediction:
    model, reasons = saved.description, list(unfit_slides(slides, embedded, saved.description))
    reasons = [case.refusal] if case.refusal else reasons
    tissue_patches = sum(slide.tiled.tissue_patches for slide in slides)
    maps = [slide.map for slide in slides if slide.map]
    classes, patches = model.class_settings, pooled(each.patches for each in maps)

    image: Features = {}
    if not why_held_back([slide.facts.refusal for slide in slides]):
        images = CaseImages([slide.tiled for slide in slides], [each.stored for each in embedded])
        # A case that is refused already still gets its fractions.
        mapping: list[ImageModel] = [networks.of(LungCnnHisto)] if maps else []
        models = mapping if reasons else networks.able_to_read(images)
        found = examine_case(images, models, classes, model.limits)
        if isinstance(found, Refusal):
            reasons.append(f"The case has {found.reason}. {least_area(model)}")
        else:
            image = found
    by_replica = [
        {}
        if why_too_small(None, tumor_mm2(own, classes), model.limits)
        else fractions(own, classes)
        for own in (patches_by_replica(maps) if image else [])
    ]
    features, shares = {**case.values, **image}, fractions_of(image)
    reportable = shares and not reasons  # a synthetic model names no real tumour's pattern
    targets = {} if reasons else model.targets
    scores = {
        name: score_target(each, features, by_replica, model.named_target)
        for name, each in targets.items()
    }
    main = scores.get(HEADLINE_TARGET)
    if not reasons and (reason := why_no_headline(main, model)):
        reasons.append(reason)
        if main and main.models:  # their probabilities are no better than chance
            scores, main = {}, None
    headline = _headline(main, model)

    tumor = {name: n for name, n in patches.items() if name in model.tumor_classes}
    tumor_area = area_mm2(sum(tumor.values())) if maps else None
    distances = [s.facts.color_distance for s in slides if s.facts.color_distance is not None]
    return Prediction(
        case_id=case.case_id,
        status="scored" if headline else "no_score",
        marking=marking(slides, model),
        target=model.target,
        **headline,
        reason=" ".join(reasons) or None,
        notices=[
            *case.notices,
            *notices(slides, model, main),
            *(input_notices(features, tumor_area, model) if headline else []),
            *embedding_notices(len(embedded), bool(slides), model),
        ],
        predominant_pattern=max(tumor, key=tumor.__getitem__) if reportable else None,
        fractions=shares,
        percent_steps=percent_steps(tumor) if reportable else None,
        replica_fractions=[fractions_of(each) for each in by_replica],
        tissue_mm2=area_mm2(tissue_patches) if slides else None,
        tumor_mm2=tumor_area,
        color_distance=max(distances, default=None),
        usual_color_distance=model.training_color.usual_distance if model.training_color else None,
        values=dict(case.values),
        targets=scores,
        slides=[slide.facts for slide in slides],
        embeddings=[
            EmbeddingFacts(
                name=each.opened.name,
                md5=each.opened.md5,
                tiles=each.stored.tiles,
                files=each.map_files if scores else [],
            )
            for each in embedded
        ],
        model_source=model.source,
        model_sha256=saved.sha256,
    )


def _headline(main: TargetScores | None, model: Description) -> dict[str, Any]:
    if not main or not main.headline_model:
        return {}
    best = main.models[main.headline_model]
    return {
        "positive_probability" if model.target else "tmb_high_probability": best.probability,
        "call": best.call,
        "headline_model": main.headline_model,
    }


Inputs = Mapping[str, Any]

NEAREST_TO_CERTAIN = 1e-15  # where log odds are still finite


def score_target(
    fitted: FittedTarget, features: Inputs, by_replica: Sequence[Inputs], target: NamedTarget
) -> TargetScores:
    """`by_replica` has the image features that each replica would give alone."""
    models = {name: fitted.models[name] for name in fitted.best_first()}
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
            target,
        )
        for name, probability in probabilities.items()
    }
    return TargetScores(
        threshold=fitted.threshold,
        unit=fitted.unit,
        headline_model=next(iter(scores), None),
        models=scores,
        missing_inputs={
            n: missing_inputs(features, m) for n, m in models.items() if n not in scores
        },
    )


def _explained(
    model: RankedModel,
    features: Inputs,
    probability: float,
    by_replica: list[float | None],
    target: NamedTarget,
) -> ModelScore:
    parts, baseline = contributions(features, model), model.regression.intercept
    by_fold, averaging = [], 0.0
    if of_kind(Kind.SCORE, parts):
        by_fold = fold_probabilities(features, model)
        log_odds = logit(np.clip(probability, NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN))
        averaging = log_odds - baseline - sum(parts.values())
    return ModelScore(
        probability=probability,
        call=target.high if probability >= model.operating_point else target.low,
        operating_point=model.operating_point,
        development_auc=model.development_auc,
        development_cases=model.development_cases,
        baseline=baseline,
        contributions=parts,
        fold_averaging=averaging,
        replica_probabilities=by_replica,
        fold_probabilities=by_fold,
    )


STEP_PERCENT = 5


def fractions_of(features: Features) -> Fractions | None:
    """The fractions among a case's features, by class."""
    return {
        Feature.of(name).name: features[name] for name in of_kind(Kind.FRACTION, features)
    } or None


def percent_steps(cells: Mapping[str, int]) -> dict[str, int]:
    """Multiples of 5 that add up to 100, by largest remainder. A tie goes to the larger class."""
    steps, whole = 100 // STEP_PERCENT, sum(cells.values())
    parts = {name: divmod(count * steps, whole) for name, count in cells.items()}
    spare = steps - sum(full for full, _ in parts.values())
    raised = sorted(cells, key=lambda name: (-parts[name][1], -cells[name]))[:spare]
    return {name: STEP_PERCENT * (full + (name in raised)) for name, (full, _) in parts.items()}
