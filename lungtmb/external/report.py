"""The report of an external validation: a study's own parts, and those that only this one has."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from lungtmb.external.patterns import SOURCE
from lungtmb.external.results import ExternalResults
from lungtmb.external.scores import AS_A_TEST_SET, FAILED
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.pipeline.stage import NotRun
from lungtmb.report import histology, paper, performance
from lungtmb.report.blocks import Block, Note, Section, Table, attempt, folded
from lungtmb.report.cohort import exclusions, flow_chart
from lungtmb.report.contents import at_threshold, uses_slides
from lungtmb.report.encoders import pretraining_warning
from lungtmb.report.gaps import lost_cases
from lungtmb.report.methods import statistical_methods
from lungtmb.report.page import write_report
from lungtmb.report.patients import characteristics
from lungtmb.report.provenance import own_version
from lungtmb.report.results import TmbResults
from lungtmb.report.summary import planned_finding, primary_finding, terms
from lungtmb.report.wording import (
    NamedTarget,
    Row,
    auc_estimate,
    counted,
    estimate,
    number,
    tabulate,
    undefined,
)
from lungtmb.slides.color import USUAL_SHARE
from lungtmb.tmb.thresholds import PRIMARY

OVERLAP = (
    "A saved model names no patient, so it cannot tell whether these patients trained it. If any "
    "did, or helped to pretrain its encoder, this is no external validation. Ask whoever made it."
)
NOTABLE_DIFFERENCE = 0.25  # standardised; a rule of thumb
# Parts of a study's report, by their titles.
UNFOLDED = ["Sensitivity and specificity", "Calibration", "Decision curves"]
NEED_TRAINING_CASES = ["Coefficients", "Triage", "The site alone"]
# In place of a study's captions that speak of its development cases, by the table's name.
CAPTIONS = {
    **dict.fromkeys(["tmb_aucs", "target_aucs"], "On the cases that every built-in model scored."),
    "operating_points": "Each model's point was chosen in its own study, and is used as saved.",
    "exploratory_tests": "Holm's adjustment is over all such tests in this report. "
    + performance.AGREEMENT.format(null=0),
    "models": "As saved. Nothing was fitted, tuned or recalibrated on this cohort.",
    "exclusions": "A row that is set aside need not cost its case.",
    "characteristics": "Medians with quartiles, or counts with their share of the cases with a "
    "value. A case with an outcome counts whether or not it got a score.",
}


def write_external_report(results: ExternalResults, folder: Path) -> None:
    """Writes `report.html`, `figures/` and `tables/` into `folder`. They name no case."""
    parts: dict[str, Iterable[Block]] = {
        "Summary": findings(results),
        f"Predicting {results.target.name}": _predicting(results),
        "Cases": _flow(results),
        "Differences from training": _differences(results),
        **({"Tissue patterns": _patterns(results)} if results.model.draws_maps else {}),
        "Draft of the methods": _methods(results),
        "Provenance": _provenance(results),
    }
    sections = [Section(title, _adapted(attempt(title, each))) for title, each in parts.items()]
    write_report(sections, results.source, results.target, folder, uses_slides(results))


def findings(results: ExternalResults) -> Iterator[str]:
    """The paragraphs of the report's summary, the primary test first."""
    found = attempt(f"{results.target.name} models", _tmb_findings(results))
    first, *others = (each.text if isinstance(each, Note) else str(each) for each in found)
    yield "Synthetic data. " * (results.source == SYNTHETIC) + first
    if not results.outcome.is_the_models:
        yield _other_outcome(results)
    flow = results.metrics("cohort")
    yield (
        f"The saved model, trained on the cohort {results.model.source}, was applied with nothing "
        f"refitted. Of {counted(flow['listed'], 'case')} listed, {flow['compared']:,} could be "
        f"compared{_losses_in_words(flow)}."
    )
    yield from _gaps(results)
    yield from others
    if patterns := results.measured.get("histology", {}).get(SOURCE):
        yield (
            "In telling tissue patterns apart, LungCNN-Histo's mean AUC was "
            f"{estimate(patterns['auc']['mean'], 3)} on {counted(patterns['cases'], 'case')}."
        )
    yield OVERLAP
    yield from pretraining_warning(results)
    yield from _borrowing(results)


def _gaps(results: ExternalResults) -> Iterator[str]:
    """Which of the compared cases a model did not score, and which inputs were imputed."""
    flow = results.metrics("cohort")
    for model, reasons in flow.get("unscored", {}).items():
        yield (
            f"The model {results.target.model_label(model)} gave no score to "
            f"{sum(reasons.values())} of the compared cases ({_tallied(reasons)}), so its results "
            "and tests leave them out."
        )
    if imputed := flow.get("imputed"):
        yield f"Gaps were imputed as in training, for this many cases: {_tallied(imputed)}."


def _borrowing(results: ExternalResults) -> Iterator[str]:
    if borrowed := results.model.borrowed:
        use = "trained it further" if borrowed.trained_further else "used it unchanged"
        yield (
            "The model's study borrowed LungCNN-Histo from the saved model with the SHA-256 "
            f"{borrowed.sha256}, and {use}. The cohort is external only if its patients trained "
            "neither model."
        )


def _tallied(counts: Row) -> str:
    return "; ".join(f"{name}, {count}" for name, count in counts.items())


def _losses_in_words(flow: Row) -> str:
    reasons = _tallied(flow["left_out"])
    failed = ". These results are incomplete until the unusable files are put right"
    return (f" (left out: {reasons})" if reasons else "") + failed * (FAILED in flow["left_out"])


def _other_outcome(results: ExternalResults) -> str:
    target, own = results.target, results.model.targets[PRIMARY]
    unit, threshold = (
        results.outcome.tables.unit,
        results.outcome.targets[PRIMARY].threshold,
    )
    return (
        f"The model learnt {target.high} as {target.outcome(own.threshold, own.unit)}, but here it "
        f"means {target.outcome(threshold, unit)}, a threshold that was given for this cohort"
        f"{'' if unit == own.unit else ' in another unit'}. The AUCs show how well the scores rank "
        "that outcome. The probabilities and operating points were set for the model's own, so "
        "calibration, sensitivity and specificity also reflect the change of definition."
    )


def _tmb_findings(results: ExternalResults) -> Iterator[str]:
    tmb = results.at(PRIMARY)
    target, primary = tmb.target, tmb.question.primary_test
    yield primary_finding(tmb.metrics, target, primary)
    if (own := results.model.question) and own.primary_test.key != primary.key:
        rival = target.model_in_prose(own.baseline) if own.baseline else "chance"
        yield (
            "That is not the primary test of the model's own study, which set "
            f"{target.model_in_prose(own.model)} against {rival}."
        )
    for test in tmb.question.planned_tests:
        if test.key != primary.key:
            yield planned_finding(results.metrics("tmb")[test.threshold], target, test)
    saved = results.model.targets[PRIMARY]
    useful = [n for n in saved.best_first() if n in tmb.models and saved.models[n].beats_chance]
    for name in dict.fromkeys([tmb.lead, *useful[:1]]):
        found, development = tmb.metrics[name]["test"], saved.models[name].development_auc
        role = ", which lungtmb predict would use for these cases," * (name in useful[:1])
        before = f", against {number(development)} in its own development" if development else ""
        yield (
            f"The AUC of {target.model_in_prose(name)}{role} was {auc_estimate(found['auc'])}"
            f"{before}. At its saved operating point, its sensitivity was "
            f"{estimate(found['sensitivity'])} and its specificity "
            f"{estimate(found['specificity'])}."
        )
    for reason in dict.fromkeys(tmb.not_run.values()):
        names = [target.model_label(name) for name, why in tmb.not_run.items() if why == reason]
        yield f"Not measured, as {reason}: {', '.join(names)}."
    yield terms(tmb)


def _predicting(results: ExternalResults) -> Iterator[Block]:
    yield from _at_threshold(results, PRIMARY)
    for name in results.applied.keys() - {PRIMARY}:
        yield folded(f"Secondary threshold: {results.cut_off(name)}", _at_threshold(results, name))


def _at_threshold(results: ExternalResults, threshold: str) -> Iterator[Block]:
    tmb = results.at(threshold)
    if not tmb.subsets:
        raise NotRun("no case was scored by every built-in model")
    yield from at_threshold(tmb, UNFOLDED, without=NEED_TRAINING_CASES)


def _adapted(blocks: Iterable[Block]) -> list[Block]:
    """A study's blocks, without the paper's figures, and with captions that fit a validation."""
    kept: list[Block] = []
    for block in blocks:
        if isinstance(block, Section):
            block = replace(block, blocks=_adapted(block.blocks))
        elif isinstance(block, Table):
            kind = re.sub("_(primary|secondary)$", "", block.name)
            shown = block.shown.loc[:, ~block.shown.columns.str.startswith(paper.HEADING)]
            block = replace(block, shown=shown, caption=CAPTIONS.get(kind, block.caption))
        kept.append(block)
    return kept


def _flow(results: ExternalResults) -> Iterator[Block]:
    flow, target = results.metrics("cohort"), results.target
    losses = {
        "Cases left out": flow["left_out"],
        "Rows of tables set aside": flow["rows_set_aside"],
    }
    compared = [f"Compared: {counted(flow['compared'], 'case')}"]
    if flow["compared"]:
        high = flow["high"]
        compared += ["", f"{target.high}: {high}", f"{target.low}: {flow['compared'] - high}"]
    caption = (
        "Each case is counted once, under the first reason that applies. evaluated_cases.csv, "
        "beside this report, has every case's reason."
    )
    yield flow_chart(caption, f"Listed: {counted(flow['listed'], 'case')}", losses, compared)
    yield from _gaps(results)
    yield folded("Exclusions", exclusions(losses))
    if flow.get("lost_by"):
        yield lost_cases(flow["lost_by"], "Cases left out, among those that were examined")
    names = dict.fromkeys(AS_A_TEST_SET, target.label("test"))
    yield from attempt("Patient characteristics", characteristics(results, names))


def _differences(results: ExternalResults) -> Iterator[Block]:
    shift, target = results.metrics("shift"), results.target
    yield from _prevalence(results, results.at(PRIMARY))
    values = pd.DataFrame(shift["inputs"])
    yield Table(
        "differences",
        "The models' inputs, in training and here",
        "Means with standard deviations, or shares, over the cases that a model scored. A gap "
        "counts as training's mean. The standardised difference is the cohort's mean less "
        "training's, over their pooled standard deviation; a star marks one beyond "
        f"{NOTABLE_DIFFERENCE}. A network's score in training is out of fold. A saved model holds "
        "nothing more of its cases, such as their sites.",
        tabulate(values, partial(_difference_cells, target=target)),
        values,
    )
    if color := shift["color"]:
        yield (
            f"The median slide's colour lies {color['median_distance']:.1f} CIELAB units from the "
            f"mean of the {color['training_slides']} training slides. {color['beyond_usual']} of "
            f"{counted(color['slides'], 'slide')} lie beyond {color['usual_distance']:.1f}, as "
            f"{1 - USUAL_SHARE:.0%} of the training slides do."
        )


def _prevalence(results: ExternalResults, tmb: TmbResults) -> Iterator[str]:
    saved, here = results.model.targets[PRIMARY].models[tmb.lead], tmb.metrics[tmb.lead]
    before = "The saved model does not record that share in development."
    if saved.development_cases and saved.development_high is not None:
        before = f"In development, {_share(saved.development_high, saved.development_cases)} were."
    if cases := here["test"]["cases"]:
        yield f"Here, {_share(here['test']['high'], cases)} are {tmb.target.high}. {before}"


def _share(count: int, cases: int) -> str:
    return f"{count:,} of {counted(cases, 'case')} ({count / cases:.0%})"


def _difference_cells(row: Row, target: NamedTarget) -> dict[str, str]:
    def summary(mean: float, sd: float, cases: int) -> str:
        text = f"{mean:z.0%}" if row["is_share"] else f"{number(mean)} ({number(sd)})"
        return f"{text}\n{counted(cases, 'case')}"

    difference, shown = row["standardised_difference"], undefined("it varies in neither")
    if pd.notna(difference):
        shown = number(difference) + " *" * (abs(difference) > NOTABLE_DIFFERENCE)
    return {
        "Input": target.label(row["input"]),
        "Training": summary(row["training_mean"], row["training_sd"], row["training_cases"]),
        target.label("test"): summary(row["mean"], row["sd"], row["cases"]),
        "Standardised difference": shown,
    }


def _patterns(results: ExternalResults) -> Iterator[Block]:
    yield from histology.histology_aucs(results)
    found = results.metrics("histology")[SOURCE]
    yield (
        f"Annotated slides: {found['slides']} measured, and {found['unusable_slides']} left out as "
        "unusable. Annotation files of slides that are not listed, are excluded or cannot be "
        f"opened: {found['files_of_other_slides']}."
    )
    yield folded("Confusion matrix", histology.confusion(results))


def _methods(results: ExternalResults) -> Iterator[Block]:
    tmb, flow = results.at(PRIMARY), results.metrics("cohort")
    yield (
        f"We applied a saved lungtmb model, trained on the cohort {results.model.source}, to "
        f"{counted(flow['listed'], 'case')}, of which {flow['compared']:,} could be compared. The "
        f"outcome was {results.cut_off(PRIMARY)}. Its networks, regressions and operating "
        "points were used as saved, with no refitting or recalibration."
    )
    if not results.outcome.is_the_models:
        yield _other_outcome(results)
    yield from _borrowing(results)
    yield from _gaps(results)
    yield " ".join(statistical_methods(tmb))


def _provenance(results: ExternalResults) -> Iterator[Block]:
    statistics = results.metrics("statistics")
    yield (
        f"Written by lungtmb {own_version()}. The saved model's SHA-256 is "
        f"{results.metrics('model')['sha256']}. Each bootstrap and permutation test has "
        f"{statistics['draws']:,} draws, from the seed {statistics['seed']}."
    )
