"""The order of the report, and what is folded away."""

from collections.abc import Iterator

from lungtmb.models.registry import image_models
from lungtmb.report import features, histology, performance, provenance, training, usefulness
from lungtmb.report.blocks import Block, Section, attempt, folded, not_run
from lungtmb.report.cohort import cohort
from lungtmb.report.methods import methods
from lungtmb.report.nested import nested_table
from lungtmb.report.performance import paired_tests
from lungtmb.report.results import Results
from lungtmb.report.slides import attention_maps, region_panels, slide_maps
from lungtmb.report.summary import summary
from lungtmb.report.tripod import OWN_SECTION, checklist


def contents(results: Results) -> list[Section]:
    """The report's sections, in order."""
    parts = {
        "Summary": summary(results),
        f"Predicting {results.target.name}": _tmb(results),
        "Tissue patterns": _histology(results),
        "Cases": cohort(results),
        "Training": _training(results),
        "Provenance": _provenance(results),
    }
    sections = [Section(title, attempt(title, blocks)) for title, blocks in parts.items()]
    draft = folded("Draft of the methods", methods(results))
    items = folded("TRIPOD+AI checklist", checklist(sections, isinstance(draft, Section)))
    caution = "These say what the study did. Check them, and add what only you know."
    return [*sections[:-1], Section(OWN_SECTION, [caution, draft, items]), sections[-1]]


def _tmb(results: Results) -> Iterator[Block]:
    target = results.target
    yield from attempt(f"{target.name} models", _at_threshold(results, "primary"))
    if results.has_embeddings:
        yield from attempt("Attention maps", attention_maps(results))
    if not results.stage.why_not_run("stage_two"):
        yield folded("Correlations among patterns", features.correlations(results))
        if not target.column:
            title = f"Secondary threshold: {results.cut_off('secondary')}"
            yield folded(title, _at_threshold(results, "secondary"))


def _at_threshold(results: Results, threshold: str) -> Iterator[Block]:
    tmb = results.at(threshold)
    yield from attempt("Forest plot", performance.forest_plot(tmb))
    yield from performance.aucs(tmb)
    yield from attempt("ROC curves", performance.roc_curves(tmb))
    yield from attempt("Paired tests", paired_tests(tmb))
    yield from nested_table(tmb)
    yield from attempt("Coefficients", features.coefficients(tmb))
    yield folded("Inputs, penalties and selected features", features.model_inputs(tmb))
    yield folded("Tests against chance", performance.tests_against_chance(tmb))
    if not tmb.target.column:
        yield folded("Rank correlation with the burden", performance.burden_correlations(tmb))
    yield folded("Sensitivity and specificity", performance.operating_points(tmb))
    yield folded("Calibration", usefulness.calibration(tmb))
    yield folded("Decision curves", usefulness.decision_curves(tmb))
    yield folded("Average precision and Brier score", usefulness.precision_and_brier(tmb))
    yield folded("Triage", usefulness.triage(tmb))
    yield folded("Subgroups, and the site alone", usefulness.subgroups(tmb))
    yield folded("Single features", features.feature_aucs(tmb))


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
    for model in image_models().values():
        if model.reads == "slides" or results.has_embeddings:
            yield folded(
                f"Training curves of {model.title}", training.training_curves(results, model)
            )
    for stage, model in training.SEARCHED.items():
        yield folded(f"Hyperparameter search for {model.title}", training.search(results, stage))
    yield folded("Data titration", training.titration(results))


def _provenance(results: Results) -> Iterator[Block]:
    yield provenance.commit()
    yield folded("Versions", provenance.versions())
    yield folded("Parameters", provenance.parameters(results.params))
