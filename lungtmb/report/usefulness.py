"""Whether the probabilities can be believed, what they would save, and for whom they hold."""

from collections.abc import Iterator
from functools import partial

from lungtmb.report.blocks import Block, Picture, Table
from lungtmb.report.charts import points_with_intervals, unit_squares
from lungtmb.report.results import TmbResults
from lungtmb.report.wording import (
    NamedTarget,
    Row,
    by_subset,
    estimate_and_cases,
    number,
    prefixed_estimate,
)

MEASURES = {"average_precision": "average precision", "brier_score": "Brier score"}


def calibration(tmb: TmbResults) -> Iterator[Block]:
    """The table of average precision and Brier score, and the lead model's calibration curves."""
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
    bins = tmb.held_out(tmb.table("calibration"))
    share = f"Share {target.high}"
    figure, (axes,) = unit_squares([target.model_label(tmb.lead)], "Predicted probability", share)
    for subset, rows in bins[bins.model == tmb.lead].groupby("subset"):
        points_with_intervals(axes, rows.predicted, rows, subset, target)
    axes.legend(loc="upper left")
    caption = (
        "Bins hold about equally many cases. A calibrated model follows the diagonal. "
        "The CSV file has every model."
    )
    yield Picture(f"calibration_{tmb.threshold}", "Calibration curves", caption, figure, bins)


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


def subgroups(tmb: TmbResults) -> Iterator[Block]:
    """The tables of the site's own AUC, and of the lead model's AUC in each subgroup."""
    target = tmb.target
    sites = tmb.table("site_aucs")
    yield Table(
        f"site_alone_{tmb.threshold}",
        "AUC of the site alone",
        f"Each case is scored by its site's share of {target.high} cases in training. This is "
        "what a model could gain merely by recognising the hospital.",
        by_subset(target, sites, lambda row: {"Score": "Site"}, estimate_and_cases),
        sites,
    )
    values = tmb.table("subgroups")
    yield Table(
        f"subgroups_{tmb.threshold}",
        f"AUC of {target.model_label(tmb.lead)} in subgroups",
        "The CSV file has every model.",
        by_subset(
            target,
            values[values.model == tmb.lead].sort_values(["by", "group"], kind="stable"),
            lambda row: {"By": row["by"], "Group": row["group"]},
            partial(_subgroup, target=target),
        ),
        values,
    )


def _subgroup(row: Row, target: NamedTarget) -> str:
    high = f", {row['high']:.0f} {target.high}" if row["high"] >= 0 else ""
    return estimate_and_cases(row) + high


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
