"""Why a case gets no score, and what a reader should know before trusting one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lungtmb.models.interface import ImageModel
from lungtmb.models.registry import image_models
from lungtmb.prediction.description import HEADLINE_TARGET, Description
from lungtmb.prediction.images import EmbeddedSlide, ExaminedSlide
from lungtmb.prediction.result import TargetScores
from lungtmb.scoring import ENOUGH_TUMOR_MM2
from lungtmb.slides.color import USUAL_SHARE
from lungtmb.tables import tcga
from lungtmb.tmb.blocks import Feature, Kind
from lungtmb.tmb.levels import least_cases
from lungtmb.tmb.model import deviations, missing_inputs, rare_levels

FAR_DEVIATIONS = 4  # standard deviations from the training cases' mean


def unfit_slides(
    slides: Sequence[ExaminedSlide], embedded: Sequence[EmbeddedSlide], model: Description
) -> Iterator[str]:
    """Sentences on why the case's files rule out a score. There are none if they do not."""
    refused = [slide.facts for slide in slides if slide.facts.refusal]
    yield from (f"{slide.name}: {slide.refusal}." for slide in refused)
    if 0 < len(refused) < len(slides):
        yield "To score the case on its other slides, give only those."
    for each in [] if slides else embedded:
        if excluded := tcga.slide_exclusion(each.opened.name):
            yield f"{each.opened.name}: {excluded}, by its TCGA barcode."
    if model.synthetic and not (slides and all(slide.facts.synthetic for slide in slides)):
        yield "The model was trained on synthetic data, so it scores only synthetic slides."


def least_area(model: Description) -> str:
    """A sentence on how much tissue and tumour the model needs."""
    limits = model.limits
    tumor = f", with {limits.min_tumor_mm2:g} mm² of tumour" if model.draws_maps else ""
    return f"The model needs at least {limits.min_tissue_mm2:g} mm² of tissue{tumor}."


def why_no_headline(main: TargetScores | None, model: Description) -> str | None:
    """Why no model may give the headline, or None. `main` is at the primary threshold."""
    if main is None:
        where = "" if model.target else " at its primary threshold"
        return f"The model's study fitted no {model.named_target.name} model{where}."
    fitted = model.targets[HEADLINE_TARGET].models
    useful = [name for name, each in fitted.items() if each.beats_chance]
    if main.headline_model in useful:
        return None
    if not useful:
        return "None of the study's models did better than chance in development."
    wanted = main.missing_inputs | {name: score.imputed for name, score in main.models.items()}
    fewest = min((wanted[name] for name in useful if name in wanted), key=len, default=None)
    which = " that did better than chance in development" if main.models else ""
    rare = " ".join(_rare_level_notices(main, model, useful))
    if not fewest:
        return rare
    other = "Every other model" if rare else "Every model"
    return f"{rare} {other}{which} lacks an input. One would need only {lacking(fewest)}.".strip()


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
        yield f"For want of {lacking(missing)}, these models gave no score: {left_out}."
    if slides and not any(map(_image_model_of, best.contributions)):
        yield "The headline model takes nothing from the slides."
    alone = [p for p in (*best.replica_probabilities, *best.fold_probabilities) if p is not None]
    if len({p >= best.operating_point for p in (best.probability, *alone)}) > 1:
        yield "The call is close: a single replica or fold model would have made the other one."


def gap_notices(main: TargetScores | None, model: Description) -> Iterator[str]:
    """Sentences on the inputs that were imputed, and on levels that a model has hardly seen."""
    if not main or not main.headline_model:
        return
    yield from _rare_level_notices(main, model, main.rare_levels)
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
            f"The input {name} lies {abs(deviation):.1f} standard deviations "
            f"{'above' if deviation > 0 else 'below'} the training cases' mean. "
            "Check it, as the models saw few such cases or none."
        )


def embedding_notices(files: int, has_slides: bool, model: Description) -> Iterator[str]:
    """Sentences on what could not be checked in the case's files of tile embeddings."""
    if files and not has_slides:
        yield "Without the slides, nothing checked their stain, tissue or tumour."
        if files > 1:
            yield f"All {files} files were taken to be of one tumour."
    if files and model.encoder and not model.encoder.name:
        yield "The embeddings name no encoder. Another one of the same width would go unnoticed."


def lacking(inputs: Sequence[str]) -> str:
    """What a user would have to give, for a regression to have these inputs."""
    needs = (model.reads if (model := _image_model_of(name)) else name for name in inputs)
    return ", ".join(dict.fromkeys(needs))


def _rare_level_notices(
    main: TargetScores, model: Description, names: Iterable[str]
) -> Iterator[str]:
    by_cause: dict[str, list[str]] = {}
    for name in names:
        fitted = model.targets[HEADLINE_TARGET].models[name]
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
    models = (model for model in image_models().values() if feature.block in model.blocks)
    return None if feature.kind is Kind.DECLARED else next(models, None)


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
