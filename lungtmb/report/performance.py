"""How well the TMB models rank cases, and how they compare."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import pandas as pd

from lungtmb.evaluation.question import CLINICAL_MODEL, EXPLORATORY
from lungtmb.evaluation.tmb import CHANCE_AUC, TEST_SUBSETS, core_models
from lungtmb.models.registry import image_model
from lungtmb.pipeline.stage import NotRun
from lungtmb.report import paper
from lungtmb.report.blocks import Block, Picture, Table, folded, not_run
from lungtmb.report.charts import MOST_CURVES, Curve, forest, roc_panels
from lungtmb.report.plot_files import roc_points
from lungtmb.report.results import TmbResults
from lungtmb.report.wording import (
    NamedTarget,
    Row,
    auc_and_cases,
    auc_estimate,
    by_subset,
    counted,
    estimate_and_cases,
    estimate_of_test,
    holm_result,
    interval,
    listed,
    number,
    p_value,
    tabulate,
)
from lungtmb.tmb.blocks import Kind, of_kind

AGREEMENT = (
    "Each interval comes from its own test, and clears {null} on the tested side just when its "
    "p is below 0.05."
)


def forest_plot(tmb: TmbResults) -> Iterator[Block]:
    """The figure of each model's held-out AUC and interval."""
    target = tmb.target
    values = tmb.held_out(_measured(tmb, "auc"))
    if not (values.ci_low < values.ci_high).any():
        raise NotRun("no held-out AUC has an interval")
    values = values[values.ci_low < values.ci_high]
    inputs = [
        target.uses(model, saved["regression"]["inputs"])
        for model, saved in tmb.models.items()
        if model != CLINICAL_MODEL and saved["regression"]["inputs"] != [model]
    ]
    titles = defaultdict(list)
    for model in map(image_model, sorted(of_kind(Kind.SCORE, tmb.inputs))):
        titles[model.summary].append(model.title)
    sentences = [f"{', '.join(same)}: {summary}" for summary, same in titles.items()]
    uses = [f"{'; '.join(inputs)}."] if inputs else []
    caption = " ".join(["As the paper's Figure 4B.", *uses, *sentences])
    if values.groupby("subset").cases.nunique().max() > 1:
        caption += " AUCs on different cases cannot be compared; the paired tests use shared ones."
    title = f"How well each model tells {target.high} from {target.low} cases"
    subtitle = f"{tmb.definition} AUCs with 95% intervals, on n cases. The dotted line is chance."
    lines = values.assign(
        label=values.model.map(target.model_label),
        title=values.subset.map(target.label),
        text=[
            f"{number(row.value)} {interval(row.ci_low, row.ci_high, null=CHANCE_AUC)}"
            for row in values.itertuples()
        ],
    )
    name, chart = f"forest_{tmb.threshold}", partial(forest, lines)
    yield Picture(name, title, caption, chart, subtitle=subtitle, has_narrow=True)


def aucs(tmb: TmbResults) -> Iterator[Block]:
    """The table of each model's AUC on each subset, and notes on the models that did not run."""
    target = tmb.target
    values = _measured(tmb, "auc")
    for key in ("high", "p", "p_holm"):
        values[key] = [tmb.metrics[row.model][row.subset].get(key) for row in values.itertuples()]
    values["compared"] = [tmb.metrics["cases"][subset]["compared"] for subset in values.subset]
    counts = "; ".join(
        f"{target.label(subset)}, {n['compared']} "
        f"({n['high']} {target.high}, {n['omitted']} omitted)"
        for subset, n in tmb.metrics["cases"].items()
    )
    yield Table(
        f"{'target' if target.column else 'tmb'}_aucs_{tmb.threshold}",
        f"AUC for {target.high}",
        f"Cases: {counts}. A case is omitted unless every built-in model scored it. Development "
        f"is cross-validated on {target.label('tmb_train')}.",
        _beside_paper(
            tmb,
            values,
            by_subset(target, values, partial(_model, target=target), auc_and_cases),
        ),
        values,
    )
    for reason in dict.fromkeys(tmb.not_run.values()):
        models = [target.model_label(model) for model, why in tmb.not_run.items() if why == reason]
        yield not_run(", ".join(models), reason)


def roc_curves(tmb: TmbResults) -> Iterator[Block]:
    """The figure of each model's ROC curve on the held-out subsets. Many models take several."""
    target, models = tmb.target, list(tmb.models)
    predictions = tmb.table("predictions", "stage_two")
    points = roc_points(predictions, models, core_models(tmb.models), TEST_SUBSETS)
    models = [model for model in models if model in set(points.model)]
    figures = math.ceil(len(models) / MOST_CURVES)
    per_figure = math.ceil(len(models) / figures)
    for part in range(1, figures + 1):
        own = models[(part - 1) * per_figure : part * per_figure]
        by_title = defaultdict(list)
        drawn = points[points.model.isin(own)].groupby(["subset", "model"], sort=False)
        for (subset, model), rows in drawn:
            result = tmb.metrics[model][subset]
            text = f"{auc_estimate(result['auc'])}, n = {result['cases']}"
            curve = Curve(own.index(model), target.model_label(model), text, rows)
            by_title[target.label(subset)].append(curve)
        yield Picture(
            f"roc_{tmb.threshold}" if part == 1 else f"roc_{tmb.threshold}_{part}",
            f"ROC curves for finding {target.high} cases"
            + f", {part} of {figures}" * (figures > 1),
            " ".join(["As the paper's Figure 4A.", *_same_curves(by_title)]),
            partial(roc_panels, dict(by_title)),
            points if part == 1 else None,
            subtitle=f"{tmb.definition} The legends give each AUC with its 95% interval, on n "
            "cases. Markers only tell the curves apart.",
        )


def burden_correlations(tmb: TmbResults) -> Iterator[Block]:
    """The table of each model's rank correlation with the burden itself."""
    values = _measured(tmb, "burden_correlation")
    yield Table(
        f"burden_correlations_{tmb.threshold}",
        "Rank correlation with the burden itself",
        "Spearman's, between a model's probability and the measured burden: 0 is none, and 1 is "
        "the same order. A burden that is only a bound, such as <1, is left out.",
        by_subset(tmb.target, values, partial(_model, target=tmb.target), estimate_and_cases),
        values,
    )


def tests_against_chance(tmb: TmbResults) -> Iterator[Block]:
    """The table of each model's test against chance, with the interval that agrees with it."""
    values = pd.DataFrame(
        {"threshold": tmb.threshold, "model": model, "subset": subset, **result["test_interval"]}
        | {"cases": result["cases"], "p": result["p"], **_holm_columns(result)}
        for model in tmb.models
        for subset, result in tmb.metrics[model].items()
        if "test_interval" in result
    )
    if values.empty:
        raise NotRun(f"{tmb.target.label('test')} has no scored case")
    yield Table(
        f"chance_tests_{tmb.threshold}",
        "AUCs against chance",
        f"One-sided, by permutation. {AGREEMENT.format(null=0.5)} Planned ones have no Holm p.",
        by_subset(tmb.target, values, partial(_model, target=tmb.target), _auc_and_p),
        values,
    )


def operating_points(tmb: TmbResults) -> Iterator[Block]:
    """The table of each model's sensitivity and specificity."""
    target = tmb.target
    values = pd.concat([_measured(tmb, "sensitivity"), _measured(tmb, "specificity")])
    values = values.sort_index(kind="stable")
    shown = by_subset(
        target,
        values,
        lambda row: _model(row, target) | {"Measure": row["measure"]},
        estimate_and_cases,
    )
    yield Table(
        f"operating_points_{tmb.threshold}",
        "At the point that weighs both equally",
        "The point is chosen on development cases, which flatters that column.",
        _beside_paper(tmb, values, shown),
        values,
    )


def paired_tests(tmb: TmbResults) -> Iterator[Block]:
    """The table of the planned paired tests and, folded, that of the exploratory ones."""
    target = tmb.target
    values = pd.DataFrame(_paired_rows(tmb))
    if values.empty:
        raise NotRun("no pair of models to compare")
    values = tmb.held_out(values[values.subset.isin(tmb.subsets)])
    planned, exploratory = (values[(values.role == EXPLORATORY) == is_] for is_ in (False, True))
    if len(planned):
        shown = tabulate(planned, partial(_paired_cells, target=target))
        keys = planned[["threshold", "model", "baseline", "subset"]].itertuples(index=False)
        shown[paper.HEADING] = [paper.on_tmb(target, paper.PAIRED_P, key) for key in keys]
        caption = (
            f"Paired permutation tests, fixed beforehand and unadjusted. {AGREEMENT.format(null=0)}"
        )
        yield Table(f"planned_tests_{tmb.threshold}", "Planned tests", caption, shown, planned)
    if len(exploratory):
        shown = tabulate(exploratory, partial(_paired_cells, target=target)).drop(columns="Role")
        shown["Holm p\nand interval"] = list(map(holm_result, exploratory.to_dict("records")))
        both = "" if target.column else " at both thresholds"
        caption = f"Holm's adjustment is over the exploratory tests{both}. "
        caption += AGREEMENT.format(null=0)
        name = f"exploratory_tests_{tmb.threshold}"
        table = Table(name, "Paired permutation tests", caption, shown, exploratory)
        yield folded("Exploratory comparisons", [table])


def _same_curves(by_title: dict[str, list[Curve]]) -> Iterator[str]:
    """A sentence for each group of models whose curves in a panel are equal."""
    for title, curves in by_title.items():
        names = defaultdict(list)
        for _, name, _, points in curves:
            names[*points.false_positive_rate, *points.sensitivity].append(name)
        for same in names.values():
            if len(same) > 1:
                yield f"{title}: {listed(same)} have the same curve."


def _measured(tmb: TmbResults, measure: str) -> pd.DataFrame:
    keys = {"threshold": tmb.threshold, "measure": measure}
    return pd.DataFrame(
        {**keys, "model": model, "subset": subset, "cases": tmb.metrics[model][subset]["cases"]}
        | tmb.metrics[model][subset][measure]
        for model in tmb.models
        for subset in tmb.subsets
    ).astype(dict.fromkeys(["value", "ci_low", "ci_high"], float))


def _model(row: Row, target: NamedTarget) -> dict[str, str]:
    return {"Model": target.model_label(row["model"])}


def _auc_and_p(row: Row) -> str:
    text = f"{estimate_of_test(row, CHANCE_AUC)}\n{counted(row['cases'], 'case')}"
    text += f", p = {p_value(row['p'], '')}" if pd.notna(row["p"]) else ""
    if pd.isna(row["p_holm"]):
        return text
    return f"{text}\nHolm p = " + holm_result(row, CHANCE_AUC).replace("\n", " ")


def _holm_columns(result: Row) -> Row:
    ends = result.get("holm_interval", {})
    return {
        "p_holm": result.get("p_holm"),
        "holm_low": ends.get("ci_low"),
        "holm_high": ends.get("ci_high"),
    }


def _beside_paper(tmb: TmbResults, values: pd.DataFrame, shown: pd.DataFrame) -> pd.DataFrame:
    target = tmb.target
    lines = values[["model", "measure"]].drop_duplicates().to_numpy()
    for subset in (each for each in TEST_SUBSETS if each in tmb.subsets):
        theirs = [
            paper.on_tmb(target, paper.TMB, (tmb.threshold, model, subset, of))
            for model, of in lines
        ]
        shown[f"{paper.HEADING},\n{target.label(subset)}"] = theirs
    return shown


def _paired_rows(tmb: TmbResults) -> Iterator[Row]:
    for model, baseline in tmb.question.pairs(tmb.models):
        for subset, test in tmb.metrics["paired_tests"][f"{model}_vs_{baseline}"].items():
            yield {
                "threshold": tmb.threshold,
                "model": model,
                "baseline": baseline,
                "subset": subset,
                "role": test["role"],
                "sides": test["sides"],
                "cases": test["cases"],
                **test["test_interval"],
                "reason": test["test_interval"].get("reason"),
                "percentile_low": test["auc_difference"]["ci_low"],
                "percentile_high": test["auc_difference"]["ci_high"],
                "p": test["p"],
                **_holm_columns(test),
            }


def _paired_cells(row: Row, target: NamedTarget) -> dict[str, str]:
    return {
        "Comparison": " against ".join(
            target.model_label(row[key]) for key in ("model", "baseline")
        ),
        "Cases": f"{target.label(row['subset'])}, {row['cases']}",
        "Role": row["role"],
        "AUC difference": estimate_of_test(row),
        "Sides": str(row["sides"]),
        "p": p_value(row["p"], row["reason"]),
    }
