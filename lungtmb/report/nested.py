"""Nested cross-validation beside the held-out result, and what it does not guard against."""

from collections.abc import Callable, Iterator

import pandas as pd

from lungtmb.models.histology.model import PATTERNS_BLOCK
from lungtmb.report.blocks import Block, Table, folded
from lungtmb.report.encoders import nested_encoder_table
from lungtmb.report.results import TmbResults
from lungtmb.report.wording import (
    NamedTarget,
    Row,
    auc_estimate,
    counted,
    estimate,
    estimate_of_test,
    number,
)
from lungtmb.tmb.blocks import Kind, encoder_scores, of_kind

ALL_CASES = (
    "As stage_two.nested.cases asks, these include the held-out cases. Choosing settings by this "
    "result spends the test set."
)


def nested_table(tmb: TmbResults) -> Iterator[Block]:
    """The table of cross-validated and held-out AUCs, with its cautions and each site's AUC."""
    target = tmb.target
    if not (nested := tmb.nested):
        return
    values, lines, test = [], [], target.label("test")
    gain_on = f"Gain on {target.model_label(tmb.question.reference)}"
    for model in tmb.models:
        pair = f"{model}_vs_{tmb.question.reference}"
        results = {"auc": nested["models"][model]}
        line = {
            "Model": target.model_label(model),
            "AUC,\ncross-validated": _cell(results["auc"], "auc", nested),
            f"AUC,\n{test}": _held_out(tmb.metrics[model]["test"], "auc", auc_estimate),
        }
        if pair in nested["paired"]:
            gain = results["auc_difference"] = nested["paired"][pair]
            held_out = tmb.metrics["paired_tests"][pair]["test"]
            line[f"{gain_on},\ncross-validated"] = _cell(gain, "auc_difference", nested)
            line[f"{gain_on},\n{test}"] = _held_out(held_out, "test_interval", estimate_of_test)
        lines.append(line)
        values += [
            {"model": model, "measure": measure, "cases": result["cases"], **result[measure]}
            | result.get("over_repeats", {})
            for measure, result in results.items()
        ]
    caption = (
        f"{_design(nested).capitalize()}, over {_cases(nested, target)}. All that learns from "
        f"{target.name} status is trained again without each fold. Intervals allow for the luck "
        "of the cohort; the range over repeats shows only the luck of the split."
    )
    title = "Nested cross-validation beside the held-out result"
    shown = pd.DataFrame(lines).fillna("")
    yield Table(f"nested_{tmb.threshold}", title, caption, shown, pd.DataFrame(values))
    if cautions := list(_cautions(tmb, nested)):
        yield " ".join(cautions)
    yield from nested_encoder_table(tmb)
    if nested["by_site"]:
        yield folded("Cross-validated AUC at each site", _site_table(tmb))


def nested_finding(tmb: TmbResults) -> Iterator[str]:
    """The summary's sentence on cross-validation, about a model that was fixed beforehand."""
    if not (nested := tmb.nested):
        return
    ran = [name for name in [tmb.lead, *tmb.models] if nested["models"][name]["cases"]]
    baseline = tmb.question.reference
    model = next((name for name in ran if name != baseline or name == tmb.lead), ran[0])
    result = nested["models"][model]
    text = (
        f"In nested cross-validation ({_design(nested)}), the AUC of "
        f"{tmb.target.model_in_prose(model)} on {counted(result['cases'], _kind_of_case(nested))} "
        f"was {auc_estimate(result['auc'])}"
    )
    if (gain := nested["paired"].get(f"{model}_vs_{baseline}")) and gain["cases"]:
        rival = tmb.target.model_in_prose(baseline)
        text += f", a difference from {rival} of {estimate(gain['auc_difference'])}"
        low, high = gain["auc_difference"]["ci_low"], gain["auc_difference"]["ci_high"]
        if low is not None and low <= 0 <= high:  # whatever the one test set has shown
            text += ", which does not rule out that the two are equally good"
    yield f"{text}. {ALL_CASES}" if nested["held_out_cases"] else f"{text}."


def _site_table(tmb: TmbResults) -> Iterator[Block]:
    target = tmb.target
    values = tmb.table("nested_sites", "evaluate_tmb")
    lines: dict[str, dict[str, str]] = {}
    for row in values.sort_values("cases", ascending=False, kind="stable").to_dict("records"):
        cases = f"{row['cases']} ({row['high']})"
        line = lines.setdefault(row["site"], {"Site": row["site"], "Cases": cases})
        own = "" if cases == line["Cases"] else f"\non {row['cases']} cases"
        line[target.model_label(row["model"])] = auc_estimate(row) + own
    caption = (
        "Each site is scored by models that never saw it. The number in parentheses after the "
        f"cases is of those that are {target.high}."
    )
    shown = pd.DataFrame(lines.values()).fillna("")
    yield Table(f"nested_sites_{tmb.threshold}", "AUC at each site", caption, shown, values)


def _kind_of_case(nested: Row) -> str:
    return "case" if nested["held_out_cases"] else "development case"


def _design(nested: Row) -> str:
    kept = "of whole sites" if nested["by_site"] else "of cases, as too few sites are known"
    return f"{counted(nested['repeats'], 'repeat')} of {nested['folds']} folds {kept}"


def _cases(nested: Row, target: NamedTarget) -> str:
    text = f"{counted(nested['cases'], _kind_of_case(nested))} ({nested['high']} {target.high})"
    if nested["by_site"]:
        text += f" from {counted(nested['sites'], 'site')}"
        if unknown := nested["cases_without_site"]:
            text += f", and {unknown} of them without a site were dealt out singly"
    return text


def _held_out(result: Row, measure: str, worded: Callable[[Row], str]) -> str:
    return f"{worded(result[measure])}\nn = {result['cases']}"


def _cell(result: Row, measure: str, nested: Row) -> str:
    lines = [(auc_estimate if measure == "auc" else estimate)(result[measure])]
    if nested["repeats"] > 1 and (spread := result.get("over_repeats")):
        lines.append(f"repeats: {number(spread['lowest'])} to {number(spread['highest'])}")
    if result["cases"] not in (0, nested["cases"]):
        lines.append(f"on {result['cases']} cases")
    return "\n".join(lines)


def _cautions(tmb: TmbResults, nested: Row) -> Iterator[str]:
    if nested["held_out_cases"]:
        yield ALL_CASES
    annotated = nested["cases_that_trained_inputs"].get(PATTERNS_BLOCK)
    if annotated and not tmb.study.borrows_unchanged:
        yield (
            f"LungCNN-Histo, which draws the maps, learnt from annotations on {annotated} of "
            f"these cases, though never from their {tmb.target.name} status."
        )
    if encoder_scores(tmb.inputs):
        yield "No encoder is trained again, and one may have been pretrained on these slides."
    if of_kind(Kind.DECLARED, tmb.inputs):
        yield "Declared features may come from a model that saw these cases; the study cannot tell."
