"""From a case's examined slides to its prediction, or to the reasons why it gets no score."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from scipy.special import logit

from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import CaseImages, ImageModel, PatternMap
from lungtmb.prediction.case import Case
from lungtmb.prediction.description import Description, FittedTarget, RankedModel
from lungtmb.prediction.embedded import EmbeddedSlide, by_encoder
from lungtmb.prediction.images import ExaminedSlide
from lungtmb.prediction.notices import (
    dissent_notices,
    embedding_notices,
    gap_notices,
    input_notices,
    marking,
    notices,
    skipped_slide_notices,
)
from lungtmb.prediction.refusals import Obstacle, too_little, unfit_inputs, why_no_headline
from lungtmb.prediction.result import (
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
    why_too_small,
)
from lungtmb.slides.settings import area_mm2
from lungtmb.tmb.blocks import Feature, Kind, fold_columns, of_kind
from lungtmb.tmb.model import (
    contributions,
    fold_probabilities,
    imputed_inputs,
    missing_inputs,
    rare_gaps,
    rare_levels,
    score_case,
)
from lungtmb.tmb.thresholds import PRIMARY, AtThreshold, agreeing, score_in_agreement

Inputs = Mapping[str, Any]
NEAREST_TO_CERTAIN = 1e-15  # where log odds are still finite
STEP_PERCENT = 5


def assess(
    case: Case,
    slides: Sequence[ExaminedSlide],
    embedded: Sequence[EmbeddedSlide],
    saved: SavedModel,
    networks: Networks,
) -> Prediction:
    """A case's prediction: its patterns, and its scores or the reasons why it gets none."""
    model, maps = saved.description, [slide.map for slide in slides if slide.map]
    reasons = list(unfit_inputs(case, slides, embedded, model))
    # A case that is refused already still gets its fractions.
    image = _image_features(slides, embedded, model, networks, only_maps=bool(reasons))
    if isinstance(image, Refusal):
        # The area of tumour means nothing in a case that is refused already.
        reasons, image = reasons or [too_little(image, model)], {}
    features = {**case.values, **image}
    by_replica = _fractions_by_replica(maps, model) if image else []

    patches = pooled(each.patches for each in maps)
    tumor = {name: count for name, count in patches.items() if name in model.tumor_classes}
    # The map of a refused slide can be looked at, but its figures mean nothing.
    is_measured = maps and not any(slide.facts.refusal for slide in slides)
    tumor_area = area_mm2(sum(tumor.values())) if is_measured else None
    names_pattern = maps and not reasons  # a synthetic model names no real tumour's pattern

    scores: dict[str, TargetScores] = {}
    image_features = None if reasons else image
    if not reasons:
        scores, reasons = _scores(features, by_replica, model)
    main, route = scores.get(PRIMARY), networks.route if maps else None
    return Prediction(
        case_id=case.case_id,
        status="no_score" if reasons else "scored",
        marking=marking(slides, model),
        target=model.target,
        **_headline_fields(main, model),
        reason=" ".join(each.reason for each in reasons) or None,
        next_step=" ".join(dict.fromkeys(each.next_step for each in reasons)) or None,
        notices=[
            *case.notices,
            *(_quick_route_notices(scores, patches, model) if route == "quick" else []),
            *notices(slides, model, main),
            *gap_notices(main, model),
            *dissent_notices(main, model),
            *([] if reasons else input_notices(features, tumor_area, model)),
            *embedding_notices(case, embedded, model),
            *([] if reasons else skipped_slide_notices(slides, embedded, model)),
        ],
        route=route,
        predominant_pattern=max(tumor, key=tumor.__getitem__) if names_pattern else None,
        fractions=_by_class(image),
        percent_steps=percent_steps(tumor) if names_pattern else None,
        replica_fractions=[_by_class(each) for each in by_replica],
        tumor_mm2=tumor_area,
        **_slide_fields(slides, model),
        values=dict(case.values),
        image_features=image_features,
        targets=scores,
        embeddings=[each.facts(with_maps=bool(scores)) for each in embedded],
        encoders=list(model.encoders),
        computed_encoders=list(model.computed),
        model_source=model.source,
        model_sha256=saved.sha256,
    )


def percent_steps(patches: Mapping[str, int]) -> dict[str, int]:
    """Each class's percentage in multiples of 5 that add up to 100.

    They are rounded by largest remainder, and a tie goes to the larger class.
    """
    steps, whole = 100 // STEP_PERCENT, sum(patches.values())
    parts = {name: divmod(count * steps, whole) for name, count in patches.items()}
    spare = steps - sum(full for full, _ in parts.values())
    raised = sorted(patches, key=lambda name: (-parts[name][1], -patches[name]))[:spare]
    return {name: STEP_PERCENT * (full + (name in raised)) for name, (full, _) in parts.items()}


def _image_features(
    slides: Sequence[ExaminedSlide],
    embedded: Sequence[EmbeddedSlide],
    model: Description,
    networks: Networks,
    only_maps: bool,
) -> Features | Refusal:
    """What the image models find in the case. They are not run if one of its slides is refused."""
    if any(slide.facts.refusal for slide in slides):
        return {}
    stored = {name: [each.stored for each in own] for name, own in by_encoder(embedded).items()}
    images = CaseImages([slide.tiled for slide in slides], stored)
    models: Iterable[ImageModel] = networks.able_to_read(images)
    if only_maps:
        models = [networks.of(LungCnnHisto)] if slides and model.draws_maps else []
    return examine_case(images, models, model.class_settings, model.limits)


def _quick_route_notices(
    scores: Mapping[str, TargetScores], patches: Mapping[str, int], model: Description
) -> Iterable[str]:
    leads = [each.models[each.headline_model] for each in scores.values() if each.headline_model]
    to_cut_off = min((abs(each.probability - each.operating_point) for each in leads), default=1)
    to_limit_mm2 = abs(tumor_mm2(patches, model.class_settings) - model.limits.min_tumor_mm2)
    to_limit = to_limit_mm2 / area_mm2(max(1, sum(patches.values())))
    return model.quick_route.notices(to_cut_off, to_limit) if model.quick_route else []


def _fractions_by_replica(maps: Sequence[PatternMap], model: Description) -> list[Features]:
    """The fractions that each replica finds alone, or none if it finds too little tumour."""
    classes = model.class_settings
    return [
        {}
        if why_too_small(None, tumor_mm2(patches, classes), model.limits)
        else fractions(patches, classes)
        for patches in patches_by_replica(maps)
    ]


def _scores(
    features: Inputs, by_replica: Sequence[Inputs], model: Description
) -> tuple[dict[str, TargetScores], list[Obstacle]]:
    """The scores at each threshold, and the reason if none of them may be the headline."""
    first = model.targets.get(PRIMARY)
    primary = AtThreshold(first.threshold, first.models) if first else AtThreshold(None, {})
    scores = {
        name: _score_target(fitted, primary, features, by_replica, model.named_target)
        for name, fitted in model.targets.items()
    }
    main = scores.get(PRIMARY)
    for each in scores.values():  # two models could contradict each other
        if main and main.headline_model in each.models:
            each.headline_model = main.headline_model
    if not (reason := why_no_headline(main, model)):
        return scores, []
    unfit_for_headline = main and main.models
    return {} if unfit_for_headline else scores, [reason]


def _headline_fields(main: TargetScores | None, model: Description) -> dict[str, Any]:
    if not main or not main.headline_model:
        return {}
    best = main.models[main.headline_model]
    return {
        "positive_probability" if model.target else "tmb_high_probability": best.probability,
        "call": best.call,
        "headline_model": main.headline_model,
    }


def _slide_fields(slides: Sequence[ExaminedSlide], model: Description) -> dict[str, Any]:
    tissue_patches = sum(slide.tiled.tissue_patches for slide in slides)
    distances = [s.facts.color_distance for s in slides if s.facts.color_distance is not None]
    reference = model.training_color
    return {
        "slides": [slide.facts for slide in slides],
        "tissue_mm2": area_mm2(tissue_patches) if slides else None,
        "color_distance": max(distances, default=None),
        "usual_color_distance": reference.usual_distance if reference else None,
    }


def _score_target(
    fitted: FittedTarget,
    primary: AtThreshold,
    features: Inputs,
    by_replica: Sequence[Inputs],
    target: NamedTarget,
) -> TargetScores:
    """Each model's score at one threshold. `by_replica` has each replica's own fractions."""
    models = {name: fitted.models[name] for name in fitted.best_first()}
    own, unadjusted = AtThreshold(fitted.threshold, models), score_case(features, models)
    mapped = {name for replica in by_replica for name in replica}
    others = {name: value for name, value in features.items() if name not in mapped}
    alone = [score_in_agreement({**others, **replica}, own, primary) for replica in by_replica]
    pairs = zip_longest(
        _by_fold(features, own), _by_fold(features, primary), fillvalue=dict[str, float]()
    )
    by_fold = [agreeing(scores, own, given, primary) for scores, given in pairs]
    scores = {}
    for name, probability in score_in_agreement(features, own, primary).items():
        inputs = models[name].regression.inputs
        members = (
            [] if mapped.isdisjoint(inputs) else [each.get(name) for each in alone],
            [each[name] for each in by_fold] if of_kind(Kind.SCORE, inputs) else [],
        )
        scores[name] = _explained(
            models[name], features, probability, unadjusted[name], *members, target
        )
    missing = {name: missing_inputs(features, each) for name, each in models.items()}
    return TargetScores(
        threshold=fitted.threshold,
        unit=fitted.unit,
        headline_model=_headline_model(scores, models),
        models=scores,
        missing_inputs={name: inputs for name, inputs in missing.items() if inputs},
        rare_levels={
            name: rare_levels(features, each)
            for name, each in models.items()
            if name not in scores and not missing[name]
        },
    )


def _by_fold(features: Inputs, fitted: AtThreshold) -> list[dict[str, float]]:
    """For each fold, the probabilities with its members of the image models."""
    names = list(score_case(features, fitted.models)) if fold_columns(features) else []
    folds = zip(*(fold_probabilities(features, fitted.models[name]) for name in names), strict=True)
    return [dict(zip(names, each, strict=True)) for each in folds]


def _headline_model(
    scores: Mapping[str, ModelScore], models: Mapping[str, RankedModel]
) -> str | None:
    """The best model that imputed nothing, or else the best that has learnt what such gaps mean.

    A value that a user left out need not mean what a gap in the study's table did. A model that
    imputed all its inputs knows nothing of the case.
    """

    def may_lead(name: str) -> bool:
        score = scores[name]
        return not score.rare_gaps and len(score.imputed) < len(score.contributions)

    def demerit(name: str) -> tuple[bool, bool]:
        return not models[name].beats_chance, bool(scores[name].imputed)

    return min(filter(may_lead, scores), key=demerit, default=None)


def _explained(
    model: RankedModel,
    features: Inputs,
    probability: float,
    unadjusted: float,
    by_replica: list[float | None],
    by_fold: list[float],
    target: NamedTarget,
) -> ModelScore:
    """A model's score. `unadjusted` is its probability before the thresholds were made to agree."""
    parts, intercept = contributions(features, model), model.regression.intercept
    after, before = logit(
        np.clip([probability, unadjusted], NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN)
    )
    return ModelScore(
        probability=probability,
        call=target.high if probability >= model.operating_point else target.low,
        operating_point=model.operating_point,
        development_auc=model.development_auc,
        development_cases=model.development_cases,
        development_high=model.development_high,
        baseline=intercept + (after - before),
        contributions=parts,
        fold_averaging=before - intercept - sum(parts.values()) if by_fold else 0,
        threshold_adjustment=after - before,
        training_averages=model.regression.training_averages(),
        replica_probabilities=by_replica,
        fold_probabilities=by_fold,
        imputed=imputed_inputs(features, model),
        rare_gaps=rare_gaps(features, model),
    )


def _by_class(features: Features) -> Fractions | None:
    """The fractions among a case's features, by class."""
    return {
        Feature.of(name).name: features[name] for name in of_kind(Kind.FRACTION, features)
    } or None
