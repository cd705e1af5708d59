"""The study's findings in plain words, the primary test first."""

from collections.abc import Iterator

from lungtmb.evaluation.question import CLINICAL_MODEL, PlannedTest
from lungtmb.evaluation.tmb import CHANCE_AUC, result_of_test
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.ws_s1.model import WsS1
from lungtmb.pipeline.stage import NotRun
from lungtmb.report import paper
from lungtmb.report.blocks import Block, attempt
from lungtmb.report.encoders import pretraining_warning
from lungtmb.report.gaps import rare_level_losses
from lungtmb.report.nested import nested_finding
from lungtmb.report.results import Results, TmbResults
from lungtmb.report.wording import (
    NamedTarget,
    Row,
    auc_estimate,
    cause,
    counted,
    estimate,
    estimate_of_test,
    p_value,
)
from lungtmb.stats.estimate import ALPHA


def summary(results: Results) -> Iterator[Block]:
    """The paragraphs of the report's summary."""
    try:
        tmb = results.at("primary")
        yield primary_finding(tmb.metrics, results.target, tmb.question.primary_test)
        yield from rare_level_losses(tmb)
        yield from _held_out_findings(tmb)
        yield from _planned_findings(tmb)
        yield from nested_finding(tmb)
        yield from pretraining_warning(results)
        yield _headline_finding(tmb)
        yield terms(tmb)
    except NotRun as reason:
        yield f"The primary test was not run, nor were its models: {reason}."
    yield from attempt("Recognising tissue patterns", _histology_finding(results))
    yield from _small_networks(results)


def primary_finding(metrics: Row, target: NamedTarget, test: PlannedTest) -> str:
    """The primary test's outcome in words. `metrics` are those of the primary threshold."""
    if obstacle := _obstacle(metrics, target, test):
        return f"The primary test {obstacle}."
    model, rival = target.model_in_prose(test.model), _rival(test, target)
    predicted = f"{target.name} status" if target.column else "high tumour mutation burden (TMB)"
    evidence = _evidence(metrics, target, test)
    if _result(metrics, test)["p"] < ALPHA:
        return f"In the primary test, {model} predicted {predicted} better than {rival}. {evidence}"
    return (
        f"The primary test did not show that {model} improves on {rival} in predicting "
        f"{predicted}. "
        f"{evidence} That does not show that the two are equally good."
    )


def planned_finding(metrics: Row, target: NamedTarget, test: PlannedTest) -> str:
    """A further planned test's outcome in words. `metrics` are those of its threshold."""
    subject = f"The planned test of {target.model_in_prose(test.model)} against "
    subject += _rival(test, target)
    subject += " on sites that training never saw" if test.subset == "unseen_sites" else ""
    subject += " at the secondary threshold" if test.threshold == "secondary" else ""
    if obstacle := _obstacle(metrics, target, test):
        return f"{subject} {obstacle}."
    verdict = "showed" if _result(metrics, test)["p"] < ALPHA else "did not show"
    sought = "a gain" if test.sides == 1 else "a difference"
    return f"{subject} {verdict} {sought}. {_evidence(metrics, target, test)}"


def _rival(test: PlannedTest, target: NamedTarget) -> str:
    return target.model_in_prose(test.baseline) if test.baseline else "chance"


def _result(metrics: Row, test: PlannedTest) -> Row:
    return result_of_test(metrics, test.model, test.baseline, test.subset)


def _obstacle(metrics: Row, target: NamedTarget, test: PlannedTest) -> str | None:
    """Why a test has no result, as the end of a sentence about it."""
    for model in filter(None, (test.model, test.baseline)):
        absent = {"not_run": "the study lacks its inputs"}
        if reason := metrics.get(model, absent).get("not_run"):
            return f"was not run, as it needs the model {target.model_label(model)}: {reason}"
    result = _result(metrics, test)
    if not result["cases"]:
        return "could not be computed: it has no case"
    if result["test_interval"]["ci_low"] is None:
        return f"could not be computed: {cause(result['test_interval']['reason'])}"
    return None


def _evidence(metrics: Row, target: NamedTarget, test: PlannedTest) -> str:
    result = _result(metrics, test)
    cases = _cases(result, target)
    p = f"{'one' if test.sides == 1 else 'two'}-sided p = {p_value(result['p'], '')}"
    if not test.baseline:
        return (
            f"On {cases}, the AUC was {estimate_of_test(result['test_interval'], CHANCE_AUC)}, {p}."
        )
    own = {name: metrics[name][test.subset] for name in (test.model, test.baseline)}
    aucs = {n: f"{auc_estimate(own[n]['auc'])} for {target.model_in_prose(n)}" for n in own}
    gain = estimate_of_test(result["test_interval"])
    if all(each["cases"] == result["cases"] for each in own.values()):
        return (
            f"On {cases}, the AUC was {' and '.join(aucs.values())}: a difference of {gain}, {p}."
        )
    each = ", and ".join(f"{aucs[name]} on {_cases(own[name], target)}" for name in own)
    return (
        f"The AUC was {each}. On the {result['cases']} that both scored, the difference was "
        f"{gain}, {p}."
    )


def _cases(result: Row, target: NamedTarget) -> str:
    return f"{target.test_cases(result['cases'])} ({result['high']} {target.high})"


def _test_auc(tmb: TmbResults, model: str) -> str:
    result = tmb.metrics[model]["test"]
    fewer = result["cases"] != tmb.metrics["cases"]["test"]["compared"]
    among = f" on {result['cases']} of them" if fewer else ""
    return f"{tmb.target.model_label(model)} {auc_estimate(result['auc'])}{among}"


def _held_out_findings(tmb: TmbResults) -> Iterator[str]:
    target = tmb.target
    if "test" not in tmb.subsets:
        yield (
            f"{target.label('test')} has no scored case, so no model was tested. Held-out cases "
            "that are annotated go to Histo-Test instead."
        )
    elif _obstacle(tmb.metrics, target, tmb.question.primary_test):
        aucs = (_test_auc(tmb, model) for model in tmb.models)
        shared = tmb.metrics["cases"]["test"]
        cases = _cases(shared | {"cases": shared["compared"]}, target)
        yield f"AUC on {cases}: {'; '.join(aucs)}."
    if "unseen_sites" not in tmb.subsets:
        yield "No test case comes from a site that training never saw."


def _planned_findings(tmb: TmbResults) -> Iterator[str]:
    for test in tmb.question.planned_tests:
        if test.subset in tmb.subsets and test.key != tmb.question.primary_test.key:
            yield planned_finding(tmb.study.metrics("tmb")[test.threshold], tmb.target, test)


def _headline_finding(tmb: TmbResults) -> str:
    """The sentence on the model that `predict` will use, which need not be the primary one."""
    target, model = tmb.target, tmb.headline
    if not model:
        return (
            "No model did better than chance in development, so lungtmb predict will make no call."
        )
    development, test = (tmb.metrics[model][subset] for subset in ("development", "test"))
    text = (
        f"For a new case with every input, lungtmb predict will use {target.model_in_prose(model)}"
        f"{'' if model == tmb.question.model else ', and not the primary model'}. It ranked first "
        f"in development, with an AUC of {auc_estimate(development['auc'])}."
    )
    if not test["cases"]:
        return text
    return (
        f"{text} On {_cases(test, target)}, its AUC was {auc_estimate(test['auc'])}, its "
        f"sensitivity {estimate(test['sensitivity'])} and its specificity "
        f"{estimate(test['specificity'])}."
    )


def terms(tmb: TmbResults) -> str:
    """The paragraph that says what a positive case, the main models and an AUC are."""
    target = tmb.target
    high, low = target.high, target.low
    meaning = tmb.study.cut_off("primary")
    if target.column:
        meaning = "a positive value in that column of the study's tables"
    uses = "".join(
        f"{target.uses(model, saved['regression']['inputs'])}. "
        for model, saved in tmb.models.items()
        if model in (*tmb.featured, tmb.headline) and model != CLINICAL_MODEL
    )
    return (
        f"{high} means {meaning}. {uses}The AUC is the chance that a case that is {high} scores "
        f"above one that is {low}: 0.5 is a coin toss, and 1 is perfect. Brackets hold 95% "
        "intervals, but a one-sided test has the 90% interval that agrees with its p."
    )


def _histology_finding(results: Results) -> Iterator[str]:
    known = results.table("map_slides", "cells").columns
    if results.borrowed:
        yield results.borrowed.statement
    if unknown := [name for name in results.classes.names if name not in known]:
        lacks = "The borrowed network learnt" if results.borrows_unchanged else "Histo-Train holds"
        yield (
            f"{lacks} no {' or '.join(unknown)}, so LungCNN-Histo gives such tissue to "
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
        # As it was built, since a borrowed network does not follow params.yaml.
        built = model.read_architecture(results.stage.output_of(model.trained_in))
        name, sizes = model.title, built.network.model_dump()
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
