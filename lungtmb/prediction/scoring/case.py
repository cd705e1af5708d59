"""From a case's examined slides to its prediction, or to the reasons why it gets no score."""

from collections.abc import Iterable, Sequence
from typing import Any

from lungtmb.prediction.inputs.case import Case
from lungtmb.prediction.model.description import EMBEDDINGS, HEADLINE_TARGET, Description
from lungtmb.prediction.model.networks import Networks
from lungtmb.prediction.model.saved import SavedModel
from lungtmb.prediction.result import EmbeddingFacts, Prediction, TargetScores
from lungtmb.prediction.scoring.embeddings import EmbeddedSlide
from lungtmb.prediction.scoring.notices import embedding_notices, input_notices, marking, notices
from lungtmb.prediction.scoring.patterns import fractions_of, percent_steps, pooled
from lungtmb.prediction.scoring.refusals import least_area, unfit_slides, why_no_headline
from lungtmb.prediction.scoring.regressions import score_target
from lungtmb.prediction.scoring.slide import ExaminedSlide
from lungtmb.slides.settings import CELL_MM2, area_mm2
from lungtmb.tmb.features import Features, fold_features, image_features
from lungtmb.tmb.limits import why_held_back
from lungtmb.tmb.spatial import Map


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
    cells = pooled(each.cells for each in maps) if maps else None

    def measure(
        cells: dict[str, int] | None, logits: list[float] | None, drawn: Iterable[Map] = ()
    ) -> Features:
        tissue_mm2 = tissue_cells * CELL_MM2
        return image_features(tissue_mm2, cells, logits, model.class_settings, model.limits, drawn)

    image, by_replica = Features(), []
    if slides and not why_held_back([slide.facts.refusal for slide in slides]):
        tiled = [slide.tiled for slide in slides]
        logits = None if reasons else networks.fold_logits(tiled)
        image = measure(cells, logits, (each.classes for each in maps))
        replicas = zip(*(each.replica_cells for each in maps), strict=True)
        by_replica = [measure(pooled(replica), None) for replica in replicas]
    if unscored := image.get("unscored"):
        reasons.append(f"The case has {unscored}. {least_area(model)}")

    features, fractions = {**case.values, **image}, fractions_of(image)
    if embedded:
        features |= fold_features(
            EMBEDDINGS, networks.embedding_logits([e.outputs for e in embedded])
        )
    reportable = fractions and not reasons  # a synthetic model names no real tumour's pattern
    targets = {} if reasons else model.targets
    scores = {name: score_target(each, features, by_replica) for name, each in targets.items()}
    main = scores.get(HEADLINE_TARGET)
    if not reasons and (reason := why_no_headline(main, model)):
        reasons.append(reason)
        if main and main.models:  # their probabilities are no better than chance
            scores, main = {}, None
    headline = _headline(main, model)

    tumor = {name: n for name, n in (cells or {}).items() if name in model.tumor_classes}
    tumor_mm2 = area_mm2(sum(tumor.values())) if maps else None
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
            *(input_notices(features, tumor_mm2, model) if headline else []),
            *embedding_notices(len(embedded), bool(slides), model),
        ],
        predominant_pattern=max(tumor, key=tumor.__getitem__) if reportable else None,
        fractions=fractions,
        percent_steps=percent_steps(tumor) if reportable else None,
        replica_fractions=[fractions_of(each) for each in by_replica] if fractions else [],
        tissue_mm2=area_mm2(tissue_cells) if slides else None,
        tumor_mm2=tumor_mm2,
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
