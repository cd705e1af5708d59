"""Why a case gets no score, and what to do about it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lungtmb.prediction.case import Case
from lungtmb.prediction.description import Description
from lungtmb.prediction.embedded import EmbeddedSlide
from lungtmb.prediction.images import ExaminedSlide
from lungtmb.prediction.notices import lacking, rare_level_notices
from lungtmb.prediction.result import TargetScores
from lungtmb.prediction.table import ALL_EXCLUDED, NO_FILE
from lungtmb.scoring import Refusal
from lungtmb.tables import tcga
from lungtmb.tmb.thresholds import PRIMARY

GIVE_PRIMARY = "Give a diagnostic slide of the primary tumour: fixed, and not frozen."
GIVE_H_AND_E = "Give a bright-field scan that holds an H&E section."
TABLE_STEPS = {
    ALL_EXCLUDED: "To score the case, clear `exclude` in one of its rows.",
    NO_FILE: "Put its slide in that folder, or name the file in the table's `slide` column.",
}


class Obstacle(NamedTuple):
    """A reason why a case gets no score, and the step that would get it one, as sentences."""

    reason: str
    next_step: str


def unfit_inputs(
    case: Case,
    slides: Sequence[ExaminedSlide],
    embedded: Sequence[EmbeddedSlide],
    model: Description,
) -> Iterator[Obstacle]:
    """Whatever in the case's table or files rules out a score."""
    if case.refusal:
        other = "Give a slide of the primary tumour, or correct the sample type in the table."
        yield Obstacle(case.refusal, TABLE_STEPS.get(case.refusal, other))
        return
    refused = [slide for slide in slides if slide.facts.refusal]
    for slide in refused:
        others = "To score the case on its other slides, give only those."
        own = GIVE_H_AND_E if slide.tiled.unusable else GIVE_PRIMARY
        step = others if len(refused) < len(slides) else own
        yield Obstacle(f"{slide.facts.name}: {slide.facts.refusal}.", step)
    for each in [] if slides else embedded:
        if excluded := tcga.slide_exclusion(each.opened.name):
            yield Obstacle(f"{each.opened.name}: {excluded}, by its TCGA barcode.", GIVE_PRIMARY)
    if model.synthetic and not (slides and all(slide.facts.synthetic for slide in slides)):
        yield Obstacle(
            "The model was trained on synthetic data, so it scores only synthetic slides.",
            "For a real case, use the model of a study of real cases.",
        )


def too_little(refusal: Refusal, model: Description) -> Obstacle:
    """The obstacle of a case with less tissue or tumour than the model needs."""
    limits = model.limits
    tumor = f", with {limits.min_tumor_mm2:g} mm² of tumour" if model.draws_maps else ""
    return Obstacle(
        f"The case has {refusal.reason}. "
        f"The model needs at least {limits.min_tissue_mm2:g} mm² of tissue{tumor}.",
        "Give a slide with more of the tumour, or several slides, which are pooled. "
        "If this one should be enough, check its scale and its map.",
    )


def why_no_headline(main: TargetScores | None, model: Description) -> Obstacle | None:
    """Why no model may give the headline, or None. `main` is at the primary threshold."""
    if main is None:
        name, where = model.named_target.name, "" if model.target else " at its primary threshold"
        return Obstacle(
            f"The model's study fitted no {name} model{where}.",
            f"Use the model of a study with enough cases whose {name} is known.",
        )
    fitted = model.targets[PRIMARY].models
    useful = [name for name, each in fitted.items() if each.beats_chance]
    if main.headline_model in useful:
        return None
    if not useful:
        return Obstacle(
            "None of the study's models did better than chance in development.",
            "Use another model, or train this one again with more cases.",
        )
    wanted = main.missing_inputs | {name: score.imputed for name, score in main.models.items()}
    fewest = min((wanted[name] for name in useful if name in wanted), key=len, default=None)
    which = " that did better than chance in development" if main.models else ""
    rare = " ".join(rare_level_notices(main, model, useful))
    if not fewest:
        step = "Check that value. If it is right, use a model that was trained on more such cases."
        return Obstacle(rare, step)
    other, needed = "Every other model" if rare else "Every model", lacking(fewest, model.computed)
    return Obstacle(
        f"{rare} {other}{which} lacks an input. One would need only {needed}.".strip(),
        f"Run it again with {needed}.",
    )
