"""Which cases the thresholds, gaps in the tables and rare levels affect."""

from collections.abc import Iterator

import pandas as pd

from lungtmb.report.blocks import Block, Table, folded
from lungtmb.report.results import Results, TmbResults
from lungtmb.report.wording import NamedTarget, Row, counted, subgroup_cells, tabulate


def case_rules(results: Results) -> Iterator[Block]:
    """Where a percentile fell, and which cases were lost, imputed or left unscored."""
    metrics = results.metrics("cohort")
    for name, threshold in metrics["thresholds"].items():
        if threshold["percentile"]:
            cut_off = results.target.outcome(threshold["value"], results.params["tables"]["unit"])
            yield (
                f"The {name} threshold, {cut_off}, is percentile "
                f"{threshold['percentile']:g} of the development cases. No held-out case shaped it."
            )
    yield from _losses(metrics["complete_cases"], results.target)
    if not results.stage.why_not_run("stage_two"):
        fitted = results.fitted("primary")
        yield from _imputed(fitted["models"])
        yield from _rare_levels(fitted["rare_levels"], results.target)


def rare_level_losses(tmb: TmbResults) -> Iterator[str]:
    """The sentences on the cases that rare levels cost the primary model and its baseline."""
    by_model = tmb.study.fitted(tmb.threshold)["rare_levels"]
    for model in tmb.featured:
        for category, cases in by_model.get(model, {}).items():
            yield (
                f"For {tmb.target.model_in_prose(model)}, we left out "
                f"{counted(cases['tmb_train'], 'development case')} and "
                f"{counted(cases['tmb_test'], 'test case')} at a level of {category} that too few "
                "development cases shared."
            )


def _losses(losses: Row, target: NamedTarget) -> Iterator[Block]:
    if not losses["lost"]:
        return
    lacking = ", ".join(f"{name} for {count}" for name, count in losses["lacking"].items() if count)
    yield (
        f"{target.label('tmb_train')} and {target.label('test')} need all four clinical values. "
        f"That loses {losses['lost']} of {counted(losses['cases'], 'case')}. Missing: {lacking}."
    )
    yield lost_cases(losses["by"], "Cases lost for want of a clinical value")


def lost_cases(by_subgroup: Row, title: str) -> Block:
    """The folded table of how many cases each subgroup lost."""
    values = pd.DataFrame(
        {"by": by, "group": group, **counts}
        for by, groups in by_subgroup.items()
        for group, counts in groups.items()
    )
    shown = tabulate(
        values,
        lambda row: {
            **subgroup_cells(row),
            "Cases": str(row["cases"]),
            "Lost": f"{row['lost']} ({row['lost'] / row['cases']:.0%})",
        },
    )
    caption = "Results say less about a group that lost many. Sites that lost none are not listed."
    return folded("Cases lost, by subgroup", [Table("lost_cases", title, caption, shown, values)])


def _imputed(models: Row) -> Iterator[str]:
    # Models differ in their cases only by rare levels and missing images, so the first will do.
    gaps = {
        name: f"{name} for {count} of {saved['training_cases']}"
        for saved in reversed(list(models.values()))
        for name, count in saved["gaps"].items()
        if count
    }
    if gaps:
        listed = "; ".join(gaps[name] for name in sorted(gaps))
        yield f"A gap in a declared feature loses no case. Imputed among training cases: {listed}."


def _rare_levels(counts: Row, target: NamedTarget) -> Iterator[Table]:
    values = pd.DataFrame(
        {"model": model, "category": category, **by_split}
        for model, categories in counts.items()
        for category, by_split in categories.items()
    )
    if values.empty:
        return
    shown = tabulate(
        values,
        lambda row: {
            "Model": target.model_label(row["model"]),
            "Category": row["category"],
            target.label("tmb_train"): str(row["tmb_train"]),
            target.label("test"): str(row["tmb_test"]),
        },
    )
    caption = (
        "A model neither learns from nor scores a case at a level that hardly any training case "
        "shares. Comparisons with that model leave those cases out."
    )
    yield Table("rare_levels", "Cases at a rare level", caption, shown, values)
