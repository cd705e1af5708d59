"""The order of the report, and what is folded away."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain

from lungtmb.pipeline.stage import NotRun
from lungtmb.report import features, histology, performance, provenance, training, usefulness
from lungtmb.report.blocks import Block, Section, attempt, folded, not_run
from lungtmb.report.cohort import cohort
from lungtmb.report.encoders import encoder_table
from lungtmb.report.gallery import gallery
from lungtmb.report.methods import methods
from lungtmb.report.nested import nested_table
from lungtmb.report.results import Results, TmbResults
from lungtmb.report.slides import attention_maps, region_panels, slide_maps
from lungtmb.report.summary import summary
from lungtmb.report.tripod import OWN_SECTION, checklist
from lungtmb.tmb.blocks import Feature, Kind

RANK_CORRELATION = "Rank correlation with the burden"
ADJUSTED = (
    "These results are of probabilities that were moved, where they had to be, just far enough to "
    "agree with the same model's probability and call at the primary threshold. The coefficients "
    "and operating points were fitted before that."
)


def contents(results: Results) -> list[Section]:
    """The report's sections, in order."""
    parts = {
        "Summary": summary(results),
        f"Predicting {results.target.name}": _tmb(results),
        "Tissue patterns": _histology(results),
        "Gallery": gallery(results),
        "Cases": cohort(results),
        "Training": _training(results),
        "Provenance": _provenance(results),
    }
    sections = [Section(title, attempt(title, blocks)) for title, blocks in parts.items()]
    draft = folded("Draft of the methods", methods(results))
    items = folded("TRIPOD+AI checklist", checklist(sections, isinstance(draft, Section)))
    caution = "These say what the study did. Check them, and add what only you know."
    return [*sections[:-1], Section(OWN_SECTION, [caution, draft, items]), sections[-1]]


def at_threshold(
    tmb: TmbResults, unfolded: Collection[str] = (), without: Collection[str] = ()
) -> Iterator[Block]:
    """All that a study or an external validation shows at one threshold, in order.

    The parts that are further `unfolded`, and those to go `without`, are named by their titles.
    """
    in_sight: dict[str, Iterable[Block]] = {
        "Forest plot": performance.forest_plot(tmb),
        "AUCs": performance.aucs(tmb),
        "ROC curves": performance.roc_curves(tmb),
        "Paired tests": performance.paired_tests(tmb),
        "Nested cross-validation": nested_table(tmb),
        "Coefficients": features.coefficients(tmb),
    }
    further: dict[str, Iterable[Block]] = {
        "Sensitivity and specificity": performance.operating_points(tmb),
        "Calibration": usefulness.calibration(tmb),
        "Decision curves": usefulness.decision_curves(tmb),
        "Triage": usefulness.triage(tmb),
        "Tests against chance": performance.tests_against_chance(tmb),
        RANK_CORRELATION: performance.burden_correlations(tmb),
        "Average precision and Brier score": usefulness.precision_and_brier(tmb),
        "Subgroups": usefulness.subgroups(tmb),
        "The site alone": usefulness.site_alone(tmb),
        "Single features": features.feature_aucs(tmb),
        "The regressions in full": chain(features.model_inputs(tmb), features.formulas(tmb)),
    }
    if tmb.threshold == "secondary":
        nested = " Nested cross-validation makes no calls, so there only the probabilities agree."
        yield ADJUSTED + (nested if tmb.nested else "")
    for title, blocks in (in_sight | further).items():
        if title in without or (title == RANK_CORRELATION and tmb.target.column):
            continue
        is_folded = title in further and title not in unfolded
        yield from [folded(title, blocks)] if is_folded else attempt(title, blocks)


def uses_slides(results: Results) -> bool:
    """Whether any result comes from slides, or from their embeddings."""
    with suppress(NotRun):
        inputs = results.at("primary").inputs
        if any(Feature.of(name).kind not in (Kind.CLINICAL, Kind.DECLARED) for name in inputs):
            return True
    with suppress(NotRun):
        return bool(results.metrics("histology"))
    return False


def _tmb(results: Results) -> Iterator[Block]:
    target = results.target
    yield from attempt(f"{target.name} models", _at_threshold(results, "primary"))
    if results.encoders:
        yield from attempt("Encoders", encoder_table(results))
    for name in _of_tiles(results):
        yield folded(f"Attention maps of {target.model_label(name)}", attention_maps(results, name))
    if not results.stage.why_not_run("stage_two"):
        yield folded("Correlations among patterns", features.correlations(results))
        if not target.column:
            title = f"Secondary threshold: {results.cut_off('secondary')}"
            yield folded(title, _at_threshold(results, "secondary"))


def _at_threshold(results: Results, threshold: str) -> Iterator[Block]:
    yield from at_threshold(results.at(threshold))


def _histology(results: Results) -> Iterator[Block]:
    if reason := results.stage.why_not_run("map_slides"):
        yield not_run("LungCNN-Histo", reason)
    else:
        yield from attempt("Slide maps", slide_maps(results))
        yield from attempt("Histology AUCs", histology.histology_aucs(results))
        yield from attempt("Annotated regions", region_panels(results))
        yield folded("Confusion matrix", histology.confusion(results))
    yield folded("Agreement among raters", histology.raters(results))


def _training(results: Results) -> Iterator[Block]:
    for name, model in results.image_models.items():
        if name not in results.encoders or name in _of_tiles(results):
            yield folded(
                f"Training curves of {model.title}", training.training_curves(results, model)
            )
    for stage, model in training.SEARCHED.items():
        yield folded(f"Hyperparameter search for {model.title}", training.search(results, stage))
    yield folded("Data titration", training.titration(results))


def _of_tiles(results: Results) -> list[str]:
    """The trained encoders of tiles. Those of whole slides have no attention and no curves."""
    encoders = results.trained_encoders.items()
    return [name for name, encoder in encoders if not getattr(encoder, "whole_slide", False)]


def _provenance(results: Results) -> Iterator[Block]:
    yield provenance.commit()
    yield folded("Versions", provenance.versions())
    yield folded("Parameters", provenance.parameters(results.params))
