"""The study's findings in plain words, the primary test first."""

from collections.abc import Iterator

from lungtmb.evaluation.tmb import BASELINE
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.ws_s1.model import WsS1
from lungtmb.pipeline.stage import NotRun
from lungtmb.report import paper
from lungtmb.report.blocks import Block, attempt
from lungtmb.report.nested import nested_finding
from lungtmb.report.results import Results, TmbResults
from lungtmb.report.wording import NamedTarget, Row, cause, counted, estimate, p_value
from lungtmb.stats.estimate import ALPHA

PRIMARY_MODEL = "lungcnn_tmb"
PRIMARY_PAIR = f"{PRIMARY_MODEL}_vs_{BASELINE}"


def summary(results: Results) -> Iterator[Block]:
    """The paragraphs of the report's summary."""
    try:
        tmb = results.at("primary")
        findings = [primary_finding(tmb.metrics, results.target), *_held_out_findings(tmb)]
        nested = list(nested_finding(tmb))
        # Without a primary test, the estimate that rests on no single split comes first.
        yield from findings + nested if PRIMARY_MODEL in tmb.models else nested + findings
        yield _terms(tmb)
    except NotRun as reason:
        yield f"The primary test was not run, nor were its models: {reason}."
    yield from attempt("Recognising tissue patterns", _histology_finding(results))
    yield from _small_networks(results)


def primary_finding(metrics: Row, target: NamedTarget) -> str:
    """The primary test's outcome in words. `metrics` are those of the primary threshold."""
    for model in (PRIMARY_MODEL, BASELINE):
        absent = {"not_run": "it is not listed in stage_two.models"}
        if reason := metrics.get(model, absent).get("not_run"):
            needed = target.label(model)
            return f"The primary test was not run, as it needs the model {needed}: {reason}."
    test = metrics["paired_tests"][PRIMARY_PAIR]["test"]
    if test["p"] is None:
        return f"The primary test could not be computed: {_why_untested(test)}."
    evidence = _comparison(metrics, "test", target)
    predicted = f"{target.name} status" if target.column else "high tumour mutation burden (TMB)"
    if test["p"] >= ALPHA:
        return (
            "The primary test did not show that tissue patterns improve on clinical data in "
            f"predicting {predicted}. {evidence} "
            "That does not show that the two are equally good."
        )
    return (
        f"In the primary test, tissue patterns with clinical data predicted {predicted} "
        f"better than clinical data alone. {evidence}"
    )


def _comparison(metrics: Row, subset: str, target: NamedTarget) -> str:
    test = metrics["paired_tests"][PRIMARY_PAIR][subset]
    results = [metrics[name][subset] for name in (PRIMARY_MODEL, BASELINE)]
    model, baseline = (estimate(each["auc"]) for each in results)
    gain = estimate(test["auc_difference"])
    if all(each["cases"] == test["cases"] for each in results):
        found = (
            f"On {_cases(test, target)}, the AUC was {model} for {target.label(PRIMARY_MODEL)} and "
            f"{baseline} for the clinical model: a difference of {gain}"
        )
    else:
        model_cases, baseline_cases = (_cases(each, target) for each in results)
        found = (
            f"The AUC was {model} for {target.label(PRIMARY_MODEL)} on {model_cases}, and "
            f"{baseline} for the clinical model on {baseline_cases}. On the {test['cases']} "
            f"that both scored, the difference was {gain}"
        )
    low = test["auc_difference"]["ci_low"]
    at_odds = test["p"] < ALPHA and (low is None or low <= 0)
    caution = " The two-sided interval still includes no gain." if at_odds else ""
    return f"{found}, one-sided p = {p_value(test['p'], '')}.{caution}"


def _why_untested(test: Row) -> str:
    return cause(test["auc_difference"]["reason"]) if test["cases"] else "it has no case"


def _cases(result: Row, target: NamedTarget) -> str:
    return f"{counted(result['cases'], 'held-out case')} ({result['high']} {target.high})"


def _test_auc(tmb: TmbResults, model: str) -> str:
    result = tmb.metrics[model]["test"]
    fewer = result["cases"] != tmb.metrics["cases"]["test"]["compared"]
    among = f" on {result['cases']} of them" if fewer else ""
    return f"{tmb.target.model_label(model)} {estimate(result['auc'])}{among}"


def _held_out_findings(tmb: TmbResults) -> Iterator[str]:
    target = tmb.target
    tests = tmb.metrics["paired_tests"].get(PRIMARY_PAIR)
    if "test" not in tmb.subsets:
        yield (
            f"{target.label('test')} has no scored case, so no model was tested. Held-out cases "
            "that are annotated go to Histo-Test instead."
        )
    elif not tests or tests["test"]["p"] is None:
        aucs = (_test_auc(tmb, model) for model in tmb.models)
        shared = tmb.metrics["cases"]["test"]
        cases = _cases(shared | {"cases": shared["compared"]}, target)
        yield f"AUC on {cases}: {'; '.join(aucs)}."
    if "unseen_sites" not in tmb.subsets:
        yield "No test case comes from a site that training never saw."
    elif tests:
        yield _unseen_sites_finding(tmb.metrics, tests["unseen_sites"], target)


def _terms(tmb: TmbResults) -> str:
    target = tmb.target
    high, low = target.high, target.low
    meaning = tmb.study.cut_off("primary")
    if target.column:
        meaning = "a positive value in that column of the study's tables"
    return (
        f"{high} means {meaning}. The AUC is the chance that a case that is {high} scores above "
        f"one that is {low}: 0.5 is a coin toss, and 1 is perfect. Brackets hold 95% intervals."
    )


def _unseen_sites_finding(metrics: Row, test: Row, target: NamedTarget) -> str:
    subject = "The same test on sites that training never saw"
    if test["p"] is None:
        return f"{subject} could not be computed: {_why_untested(test)}."
    verdict = "showed a" if test["p"] < ALPHA else "did not show a"
    return f"{subject} {verdict} gain. {_comparison(metrics, 'unseen_sites', target)}"


def _histology_finding(results: Results) -> Iterator[str]:
    known = results.table("map_slides", "cells").columns
    if unknown := [name for name in results.classes.names if name not in known]:
        yield (
            f"Histo-Train holds no {' or '.join(unknown)}, so LungCNN-Histo gives such tissue to "
            "its other classes."
        )
    means = [
        f"{estimate(metrics['auc']['mean'], 3)} on {counted(metrics['cases'], 'case')} "
        f"from {source}"
        for source, metrics in results.metrics("histology").items()
    ]
    yield f"In telling tissue patterns apart, LungCNN-Histo's mean AUC was {' and '.join(means)}."


def _small_networks(results: Results) -> Iterator[str]:
    """The default profile is sized for a laptop, and nothing stops its use on real slides."""
    sentences = []
    for model in (LungCnnHisto, WsS1):
        if results.stage.why_not_run(model.trained_in):
            continue
        name, sizes = model.title, results.params[model.settings_key]["network"]
        smaller = [
            text.format(sizes[key])
            for key, (full, text) in paper.NETWORK_SIZES.items()
            if sizes.get(key, full) < full
        ]
        if smaller:
            sentences.append(f"{name} is smaller than the paper's: {', '.join(smaller)}.")
        if sizes.get("probe"):
            sentences.append(f"A linear probe of ImageNet features makes half of {name}'s scores.")
    if sentences:
        yield f"{' '.join(sentences)} So these figures are no measure of the paper's method."
