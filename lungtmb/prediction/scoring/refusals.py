"""Why a case gets no score."""

from collections.abc import Iterator, Sequence

from lungtmb.prediction.model.description import HEADLINE_TARGET, Description
from lungtmb.prediction.result import TargetScores
from lungtmb.prediction.scoring.embeddings import EmbeddedSlide
from lungtmb.prediction.scoring.notices import lacking
from lungtmb.prediction.scoring.slide import ExaminedSlide
from lungtmb.report.wording import target
from lungtmb.tables import tcga


def unfit_slides(
    slides: Sequence[ExaminedSlide], embedded: Sequence[EmbeddedSlide], model: Description
) -> Iterator[str]:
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
    limits = model.limits
    tumor = f", with {limits.min_tumor_mm2:g} mm² of tumour" if model.draws_maps else ""
    return f"The model needs at least {limits.min_tissue_mm2:g} mm² of tissue{tumor}."


def why_no_headline(main: TargetScores | None, model: Description) -> str | None:
    if main is None:
        where = "" if model.target else " at its primary threshold"
        return f"The model's study fitted no {target().name} model{where}."
    fitted = model.targets[HEADLINE_TARGET].models
    useful = [name for name, each in fitted.items() if each.beats_chance]
    if main.headline_model in useful:
        return None
    if not useful:
        return "None of the study's models did better than chance in development."
    fewest = min((main.missing_inputs[name] for name in useful), key=len)
    which = " that did better than chance in development" if main.models else ""
    return f"Every model{which} lacks an input. One would need only {lacking(fewest)}."
