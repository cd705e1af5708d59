"""Whether the probabilities can be believed, what they would save, and for whom they hold."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from lungtmb.evaluation.estimates import TOO_FEW
from lungtmb.pipeline.stage import NotRun
from lungtmb.report.blocks import Block, Picture, Table
from lungtmb.report.charts import Series, calibration_panels, decision_panels
from lungtmb.report.results import TmbResults
from lungtmb.report.wording import (
    NamedTarget,
    Row,
    auc_and_cases,
    by_subset,
    estimate,
    estimate_and_cases,
    number,
    prefixed_estimate,
    subgroup_cells,
)

MEASURES = {"average_precision": "average precision", "brier_score": "Brier score"}
IDEAL = {"intercept": 0, "slope": 1}


def calibration(tmb: TmbResults) -> Iterator[Block]:
    """The featured models' calibration curves, and the table of every intercept and slope."""
    target, lines = tmb.target, tmb.table("calibration_line")
    if "test" in tmb.subsets:
        yield _calibration_curves(tmb, lines)
    yield Table(
        f"calibration_line_{tmb.threshold}",
        "Calibration intercept and slope",
        "The intercept is 0 if the probabilities are right on average, and above 0 if they are too "
        "low. The slope is 1 if they spread rightly, and below 1 if they are too extreme.",
        by_subset(
            target,
            lines,
            lambda row: {"Model": target.model_label(row["model"]), "Measure": row["measure"]},
            lambda row: estimate_and_cases(row, null=IDEAL[row["measure"]]),
        ),
        lines,
    )


def decision_curves(tmb: TmbResults) -> Iterator[Block]:
    """The figure of the featured models' net benefit, beside testing everyone and no one."""
    target, values = tmb.target, tmb.table("decision_curves")
    shown = tmb.held_out(values)
    if shown.empty:
        raise NotRun(f"{target.label('test')} has {TOO_FEW}")
    by_title = {
        f"{target.label(subset)}, n = {rows.cases.iloc[0]}": rows
        for subset, rows in shown.groupby("subset")
    }
    labels = {model: target.model_label(model) for model in tmb.featured}
    axis = f"Probability of {target.high} at which to test"
    chart = partial(decision_panels, by_title, labels, axis)
    caption = (
        f"Net benefit is the share of patients who are tested and {target.high}, less the share "
        "tested in vain, weighted by the odds of the probability. A model helps where its curve "
        "is above both plain strategies."
    )
    title = f"Decision curves for choosing whom to {'test' if target.column else 'sequence'}"
    subtitle = f"{tmb.definition} Bands are 95% intervals at each probability."
    name = f"decision_curves_{tmb.threshold}"
    yield Picture(name, title, caption, chart, values, subtitle=subtitle)


def precision_and_brier(tmb: TmbResults) -> Iterator[Block]:
    """The table of average precision and Brier score."""
    target = tmb.target
    scores = tmb.table("scores")
    yield Table(
        f"scores_{tmb.threshold}",
        "Average precision and Brier score",
        "Higher precision and a lower Brier score are better. Uninformed is the result of "
        f"giving every case the same, true, share of {target.high} cases.",
        by_subset(
            target,
            scores,
            lambda row: {
                "Model": target.model_label(row["model"]),
                "Measure": MEASURES[row["measure"]],
            },
            _score,
        ),
        scores,
    )


def triage(tmb: TmbResults) -> Iterator[Block]:
    """The table of how many patients each model would spare a test."""
    target = tmb.target
    values = tmb.table("triage")
    yield Table(
        f"triage_{tmb.threshold}",
        f"Patients spared {'testing' if target.column else 'sequencing'}",
        "Patients below a cut would not be tested. The cut is set on development cases to "
        "reach the wanted sensitivity, which held-out cases may miss.",
        by_subset(
            target,
            tmb.held_out(values),
            lambda row: {
                "Model": target.model_label(row["model"]),
                "Wanted sensitivity": f"{row['wanted_sensitivity']:g}",
            },
            partial(_triaged, target=target),
        ),
        values,
    )


def site_alone(tmb: TmbResults) -> Iterator[Block]:
    """The table of the site's own AUC."""
    target = tmb.target
    sites = tmb.table("site_aucs")
    yield Table(
        f"site_alone_{tmb.threshold}",
        "AUC of the site alone",
        f"Each case is scored by its site's share of {target.high} cases in training. This is "
        "what a model could gain merely by recognising the hospital.",
        by_subset(target, sites, lambda row: {"Score": "Site"}, auc_and_cases),
        sites,
    )


def subgroups(tmb: TmbResults) -> Iterator[Block]:
    """The table of the lead model's AUC in each subgroup."""
    target, values = tmb.target, tmb.table("subgroups")
    yield Table(
        f"subgroups_{tmb.threshold}",
        f"AUC of {target.model_label(tmb.lead)} in subgroups",
        "The CSV file has every model.",
        by_subset(
            target,
            values[values.model == tmb.lead].sort_values(["by", "group"], kind="stable"),
            subgroup_cells,
            partial(_subgroup, target=target),
        ),
        values,
    )


def _calibration_curves(tmb: TmbResults, lines: pd.DataFrame) -> Picture:
    target, bins = tmb.target, tmb.held_out(tmb.table("calibration"))
    by_title: dict[str, list[Series]] = {}
    for model in tmb.featured:
        series = by_title[target.model_label(model)] = []
        for subset, rows in bins[bins.model == model].groupby("subset"):
            line = lines[(lines.model == model) & (lines.subset == subset)].dropna(subset="ci_low")
            fit = "\n".join(
                f"{row['measure']} {estimate(row, null=IDEAL[row['measure']])}"
                for row in line.to_dict("records")
            )
            label = f"{target.label(subset)}, n = {rows.cases.sum()}\n{fit}".strip()
            series.append(Series(subset, label, rows.assign(x=rows.predicted)))
    return Picture(
        f"calibration_{tmb.threshold}",
        f"Calibration: predicted against observed {target.high} status",
        "Bins hold about equally many cases. A calibrated model follows the diagonal. The CSV "
        "file has every model.",
        partial(calibration_panels, by_title, f"Share {target.high}"),
        bins,
        subtitle=f"{tmb.definition} Bars and brackets are 95% intervals.",
    )


def _subgroup(row: Row, target: NamedTarget) -> str:
    high = f", {row['high']:.0f} {target.high}" if row["high"] >= 0 else ""
    return auc_and_cases(row) + high


def _score(row: Row) -> str:
    known = row["uninformed"] >= 0
    uninformed = f"\nuninformed {number(row['uninformed'], 3)}" if known else ""
    return estimate_and_cases(row, 3) + uninformed


def _triaged(row: Row, target: NamedTarget) -> str:
    spared = prefixed_estimate(row, "spared_share", "no case")
    if not row["cases"]:
        return spared
    sensitivity = prefixed_estimate(row, "sensitivity", f"no {target.high} case")
    return (
        f"{row['spared']} of {row['cases']} spared, {spared}\n"
        f"{row['missed']} {target.high} missed, sensitivity {sensitivity}"
    )
