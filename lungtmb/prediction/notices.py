"""What a reader should know before trusting a case's score."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from lungtmb.cohort.settings import EMBEDDINGS
from lungtmb.encoders.study import saw_tcga
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import ImageModel
from lungtmb.models.registry import image_model
from lungtmb.prediction.case import Case
from lungtmb.prediction.description import Description
from lungtmb.prediction.embedded import EmbeddedSlide, by_encoder
from lungtmb.prediction.images import ExaminedSlide
from lungtmb.prediction.result import TargetScores
from lungtmb.report.wording import listed
from lungtmb.scoring import ENOUGH_TUMOR_MM2
from lungtmb.slides.color import USUAL_SHARE
from lungtmb.tables import tcga
from lungtmb.tmb.blocks import Feature, Kind
from lungtmb.tmb.levels import least_cases
from lungtmb.tmb.model import deviations, missing_inputs, rare_levels
from lungtmb.tmb.thresholds import PRIMARY

FAR_DEVIATIONS = 4  # standard deviations from the training cases' mean


def marking(slides: Sequence[ExaminedSlide], model: Description) -> str | None:
    """The caution that every output file must carry if the model or a slide is synthetic."""
    synthetic = [slide.facts.synthetic for slide in slides]
    if model.synthetic and not all(synthetic):
        return "Model trained on synthetic data: its maps and fractions say nothing of real tissue."
    return "Synthetic data." if model.synthetic or any(synthetic) else None


def notices(
    slides: Sequence[ExaminedSlide], model: Description, main: TargetScores | None
) -> Iterator[str]:
    """Sentences on what a reader should check in the slides and the headline."""
    if len(slides) > 1:
        yield f"All {len(slides)} slides were taken to be of one tumour."
    for slide in slides:
        yield from (f"{slide.facts.name}: {each}." for each in _of_slide(slide, model))
    if not main or not main.headline_model:
        return
    best = main.models[main.headline_model]
    if missing := [name for names in main.missing_inputs.values() for name in names]:
        left_out = ", ".join(map(model.named_target.label, main.missing_inputs))
        needed = lacking(missing, model.computed)
        yield f"For want of {needed}, these models gave no score: {left_out}."
    if slides and not any(map(_image_model_of, best.contributions)):
        yield "The headline model takes nothing from the slides."
    alone = [p for p in (*best.replica_probabilities, *best.fold_probabilities) if p is not None]
    if len({p >= best.operating_point for p in (best.probability, *alone)}) > 1:
        yield (
            "The call is close: the same network, trained again or on part of the cases, made the "
            "other one."
        )


def dissent_notices(main: TargetScores | None, model: Description) -> Iterator[str]:
    """A sentence if most of the other models that scored the case make the other call."""
    if not main or not main.headline_model:
        return
    call, others = main.models[main.headline_model].call, len(main.models) - 1
    against = {name: score.call for name, score in main.models.items() if score.call != call}
    if len(against) > others / 2:
        labels, other_call = map(model.named_target.model_label, against), max(against.values())
        yield (
            f"Most other models disagree. {len(against)} of the {others} call this case "
            f"{other_call}: {', '.join(labels)}."
            if others > 1
            else f"The only other model, {next(labels)}, disagrees and calls the case {other_call}."
        )


def gap_notices(main: TargetScores | None, model: Description) -> Iterator[str]:
    """Sentences on the inputs that were imputed, and on levels that a model has hardly seen."""
    if not main or not main.headline_model:
        return
    yield from rare_level_notices(main, model, main.rare_levels)
    by_inputs: dict[str, list[str]] = {}
    for name, score in main.models.items():
        if score.imputed:
            by_inputs.setdefault(", ".join(score.imputed), []).append(name)
    for inputs, names in by_inputs.items():
        labels = ", ".join(map(model.named_target.model_label, names))
        role = "rests on this" if main.headline_model in names else "comes from another model"
        yield f"For want of a value, these models imputed {inputs}: {labels}. The headline {role}."
    if rare := [name for score in main.models.values() for name in score.rare_gaps]:
        yield (
            f"Training saw hardly any gap in {', '.join(dict.fromkeys(rare))}, so the case counts "
            "as average there. Give the value if you can."
        )


def input_notices(
    features: Mapping[str, Any], tumor_mm2: float | None, model: Description
) -> Iterator[str]:
    """Sentences on a scored case that has little tumour, or an input far from training's."""
    # The generator's slides are all small.
    if not model.synthetic and tumor_mm2 is not None and tumor_mm2 < ENOUGH_TUMOR_MM2:
        yield (
            f"The score rests on {tumor_mm2:.3f} mm² of tumour. "
            f"Under {ENOUGH_TUMOR_MM2} mm², that may not stand for the whole tumour."
        )
    models = [each for target in model.targets.values() for each in target.models.values()]
    far = {
        name: deviation
        for each in models
        if not missing_inputs(features, each) and not rare_levels(features, each)
        for name, deviation in deviations(features, each).items()
        if abs(deviation) > FAR_DEVIATIONS
    }
    for name, deviation in far.items():
        yield (
            f"The input {model.named_target.label(name)} lies {abs(deviation):.1f} standard "
            f"deviations {'above' if deviation > 0 else 'below'} the training cases' mean. "
            "Check it, as the models saw few such cases or none."
        )


def embedding_notices(
    case: Case, embedded: Sequence[EmbeddedSlide], model: Description
) -> Iterator[str]:
    """Sentences on what could not be checked in the case's embeddings, and on their encoders."""
    used = {name: model.all_encoders[name] for name in by_encoder(embedded)}
    if embedded and not case.slides:
        yield "Without the slides, nothing checked their stain, tissue or tumour."
        if len({each.opened.output_stem for each in embedded}) > 1:
            yield f"All {len(embedded)} files were taken to be of one tumour."
    for name, encoder in model.imported.items():
        if name in used and not encoder.name:
            yield (
                f"The {_files_of(name)} name no encoder. "
                "Another one of the same width would go unnoticed."
            )
    is_tcga = any(map(tcga.case_of, [case.case_id, *(path.name for path in case.paths)]))
    if is_tcga and (seen := [name for name, encoder in used.items() if saw_tcga(encoder)]):
        yield f"This case is from TCGA, so {listed(seen)} may have been pretrained on its slides."


def skipped_slide_notices(
    slides: Sequence[ExaminedSlide], embedded: Sequence[EmbeddedSlide], model: Description
) -> Iterator[str]:
    """Sentences on the slides of a scored case that an encoder went without."""
    found = by_encoder(embedded)
    for name in model.all_encoders:
        used = {each.opened.slide for each in found.get(name, [])}
        if skipped := [slide.facts.name for n, slide in enumerate(slides) if n not in used]:
            if name in model.computed:
                yield f"There is too little tissue for a tile of {name} on {listed(skipped)}."
            elif used:
                yield f"The score of {name} does not take in {listed(skipped)}."


def lacking(inputs: Sequence[str], computed: Collection[str] = ()) -> str:
    """What a user would have to give, for a regression to have these inputs.

    `computed` are the encoders that the model runs itself.
    """

    def needed(name: str) -> str:
        if not (kind := _image_model_of(name)):
            return name
        encoder = getattr(kind, "encoder", "")
        return "slides" if kind.reads == "slides" or encoder in computed else _files_of(encoder)

    return ", ".join(dict.fromkeys(map(needed, inputs)))


def _files_of(encoder: str) -> str:
    return "embeddings" if encoder == EMBEDDINGS else f"embeddings from {encoder}"


def rare_level_notices(
    main: TargetScores, model: Description, names: Iterable[str]
) -> Iterator[str]:
    """Sentences on which of the models `names` gave no score for a level that they hardly saw."""
    by_cause: dict[str, list[str]] = {}
    for name in names:
        fitted = model.targets[PRIMARY].models[name]
        for category, level in main.rare_levels.get(name, {}).items():
            cause = (
                f"Under {least_cases(fitted.training_cases)} training cases had {category} "
                f"{level!r} (enough had: {', '.join(fitted.levels[category]) or 'no level'})"
            )
            by_cause.setdefault(cause, []).append(model.named_target.model_label(name))
    for cause, labels in by_cause.items():
        yield f"{cause}, so these models gave no score: {', '.join(labels)}."


def _image_model_of(column: str) -> type[ImageModel] | None:
    feature = Feature.of(column)
    if feature.kind is Kind.SCORE:
        return image_model(column)
    return LungCnnHisto if feature.is_from_maps else None


def _of_slide(slide: ExaminedSlide, model: Description) -> Iterator[str]:
    facts, reference = slide.facts, model.training_color
    if stated := slide.opened.overridden_mpp:
        yield f"read at {facts.mpp:g} µm/px, as given, though the file states {stated:g}"
    if facts.damaged_mm2:
        yield f"{facts.damaged_mm2:.3f} mm² is damaged in the file, and was left out"
    if reference and (facts.color_distance or 0) > reference.usual_distance:
        yield (
            f"its colour lies {facts.color_distance:.1f} CIELAB units from that of the training "
            f"slides, {USUAL_SHARE:.0%} of which lie within {reference.usual_distance:.1f}"
        )
