"""From a case's examined slides to its prediction, or to the reasons why it gets no score."""

from collections.abc import Sequence
from typing import Any

from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import CaseImages, ImageModel
from lungtmb.prediction.inputs.case import Case
from lungtmb.prediction.model.description import HEADLINE_TARGET, Description
from lungtmb.prediction.model.networks import Networks
from lungtmb.prediction.model.saved import SavedModel
from lungtmb.prediction.result import EmbeddingFacts, Prediction, TargetScores
from lungtmb.prediction.scoring.embeddings import EmbeddedSlide
from lungtmb.prediction.scoring.notices import embedding_notices, input_notices, marking, notices
from lungtmb.prediction.scoring.patterns import fractions_of, percent_steps
from lungtmb.prediction.scoring.refusals import least_area, unfit_slides, why_no_headline
from lungtmb.prediction.scoring.regressions import score_target
from lungtmb.prediction.scoring.slide import ExaminedSlide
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


def assess(
    case: Case,
    slides: Sequence[ExaminedSlide],
    embedded: Sequence[EmbeddedSlide],
    saved: SavedModel,
    networks: Networks,
) -> Prediction:
    model, reasons = saved.description, list(unfit_slides(slides, embedded, saved.description))
    reasons = [case.refusal] if case.refusal else reasons
    tissue_cells = sum(slide.tiled.tissue_cells for slide in slides)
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
    scores = {name: score_target(each, features, by_replica) for name, each in targets.items()}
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
        tissue_mm2=area_mm2(tissue_cells) if slides else None,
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
