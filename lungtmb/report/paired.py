"""The paired tests between models: those that were planned, then the rest."""

from collections.abc import Iterator

import pandas as pd

from lungtmb.pipeline.stage import NotRun
from lungtmb.report import paper
from lungtmb.report.blocks import Block, Table, folded
from lungtmb.report.results import TmbResults
from lungtmb.report.wording import Row, estimate, label, model_label, p_value, tabulate, target


def paired_tests(tmb: TmbResults) -> Iterator[Block]:
    values = pd.DataFrame(_paired_rows(tmb))
    if values.empty:
        raise NotRun("no pair of models to compare")
    values = tmb.held_out(values[values.subset.isin(tmb.subsets)])
    planned, exploratory = (values[(values.role == "exploratory") == is_] for is_ in (False, True))
    if len(planned):
        shown = tabulate(planned, _paired_cells)
        keys = planned[["threshold", "model", "baseline", "subset"]].itertuples(index=False)
        shown[paper.HEADING] = [paper.on_tmb(paper.PAIRED_P, key) for key in keys]
        caption = "Paired permutation tests, fixed beforehand and unadjusted."
        yield Table(f"planned_tests_{tmb.threshold}", "Planned tests", caption, shown, planned)
    if len(exploratory):
        shown = tabulate(exploratory, _paired_cells).drop(columns="Role")
        shown["Holm p"] = [p_value(row.p_holm, row.reason) for row in exploratory.itertuples()]
        both = "" if target().column else " at both thresholds"
        caption = f"Holm's adjustment is over the exploratory tests{both}."
        name = f"exploratory_tests_{tmb.threshold}"
        table = Table(name, "Paired permutation tests", caption, shown, exploratory)
        yield folded("Exploratory comparisons", [table])


def _paired_rows(tmb: TmbResults) -> Iterator[Row]:
    for pair, tests in tmb.metrics["paired_tests"].items():
        model, _, baseline = pair.rpartition("_vs_")
        for subset, test in tests.items():
            yield {
                "threshold": tmb.threshold,
                "model": model,
                "baseline": baseline,
                "subset": subset,
                "role": test["role"],
                "sides": test["sides"],
                "cases": test["cases"],
                **test["auc_difference"],
                "reason": test["auc_difference"].get("reason"),
                "p": test["p"],
                "p_holm": test.get("p_holm"),
            }


def _paired_cells(row: Row) -> dict[str, str]:
    return {
        "Comparison": f"{model_label(row['model'])} against {model_label(row['baseline'])}",
        "Cases": f"{label(row['subset'])}, {row['cases']}",
        "Role": row["role"],
        "AUC difference": estimate(row),
        "Sides": str(row["sides"]),
        "p": p_value(row["p"], row["reason"]),
    }
