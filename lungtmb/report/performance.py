"""How well the TMB models rank cases, and how they compare."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from lungtmb.evaluation.tmb import TEST_SUBSETS, core_models
from lungtmb.models.registry import weakly_supervised_models
from lungtmb.pipeline.stage import NotRun
from lungtmb.report import paper
from lungtmb.report.blocks import Block, Picture, Table, folded, not_run
from lungtmb.report.charts import MODEL_COLORS, forest, unit_squares
from lungtmb.report.plot_files import roc_points
from lungtmb.report.results import TmbResults
from lungtmb.report.wording import (
    NamedTarget,
    Row,
    by_subset,
    estimate,
    estimate_and_cases,
    number,
    p_value,
    tabulate,
)
from lungtmb.tmb.blocks import Available
from lungtmb.tmb.training import recipes

BLOCKS = {"clinical": "clinical data", "spatial": "spatial features"}


def forest_plot(tmb: TmbResults) -> Iterator[Block]:
    """The figure of each model's held-out AUC and interval."""
    target = tmb.target
    values = tmb.held_out(_measured(tmb, "auc"))
    if not (values.ci_low < values.ci_high).any():
        raise NotRun("no held-out AUC has an interval")
    values = values[values.ci_low < values.ci_high]
    scores = {
        name: model for name, model in weakly_supervised_models().items() if name in tmb.inputs
    }
    words = BLOCKS | {name: f"the score of {model.title}" for name, model in scores.items()}
    available = {name: Available([name]) for name in scores}
    blocks_of = recipes(available, tmb.study.params["stage_two"]["models"])
    inputs = [
        f"{target.model_label(model)} uses {' + '.join(words.get(name, name) for name in blocks)}"
        for model, blocks in blocks_of.items()
        if model in tmb.models and blocks != [model]
    ]
    sentences = [f"{model.title}: {model.summary}" for model in scores.values()]
    caption = " ".join(
        [
            "AUCs with 95% intervals, on n cases; the dotted line is chance.",
            *([f"{'; '.join(inputs)}."] if inputs else []),
            *sentences,
        ]
    )
    if values.groupby("subset").cases.nunique().max() > 1:
        caption += " AUCs on different cases cannot be compared; the paired tests use shared ones."
    title = "The models side by side (the paper's Figure 4B)"
    yield Picture(f"forest_{tmb.threshold}", title, caption, forest(values, target))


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
        f"is cross-validated on {target.label('tmb_train')}. Each p is one-sided, against chance.",
        _beside_paper(
            tmb, values, by_subset(target, values, partial(_model, target=target), _auc_and_p)
        ),
        values,
    )
    for reason in dict.fromkeys(tmb.not_run.values()):
        models = [target.model_label(model) for model, why in tmb.not_run.items() if why == reason]
        yield not_run(", ".join(models), reason)


def roc_curves(tmb: TmbResults) -> Iterator[Block]:
    """The figure of each model's ROC curve on the held-out subsets."""
    target = tmb.target
    predictions = tmb.table("predictions", "stage_two")
    points = roc_points(predictions, list(tmb.models), core_models(tmb.models), TEST_SUBSETS)
    subsets = list(points.subset.unique())
    titles = [target.label(subset) for subset in subsets]
    figure, squares = unit_squares(titles, "1 \N{MINUS SIGN} specificity", "Sensitivity")
    for (subset, model), curve in points.groupby(["subset", "model"], sort=False):
        lap, index = divmod(list(tmb.models).index(model), len(MODEL_COLORS))
        result = tmb.metrics[model][subset]
        text = (
            f"{target.model_label(model)} {number(result['auc']['value'])}, n = {result['cases']}"
        )
        line: Any = {"color": MODEL_COLORS[index], "linestyle": "--" if lap else "-", "label": text}
        squares[subsets.index(subset)].plot(curve.false_positive_rate, curve.sensitivity, **line)
    for axes in squares:
        axes.legend(loc="lower right")
    title = "ROC curves (the paper's Figure 4A)"
    caption = "The legends give each AUC and its number of cases."
    yield Picture(f"roc_{tmb.threshold}", title, caption, figure, points)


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
    planned, exploratory = (values[(values.role == "exploratory") == is_] for is_ in (False, True))
    if len(planned):
        shown = tabulate(planned, partial(_paired_cells, target=target))
        keys = planned[["threshold", "model", "baseline", "subset"]].itertuples(index=False)
        shown[paper.HEADING] = [paper.on_tmb(target, paper.PAIRED_P, key) for key in keys]
        caption = "Paired permutation tests, fixed beforehand and unadjusted."
        yield Table(f"planned_tests_{tmb.threshold}", "Planned tests", caption, shown, planned)
    if len(exploratory):
        shown = tabulate(exploratory, partial(_paired_cells, target=target)).drop(columns="Role")
        shown["Holm p"] = [p_value(row.p_holm, row.reason) for row in exploratory.itertuples()]
        both = "" if target.column else " at both thresholds"
        caption = f"Holm's adjustment is over the exploratory tests{both}."
        name = f"exploratory_tests_{tmb.threshold}"
        table = Table(name, "Paired permutation tests", caption, shown, exploratory)
        yield folded("Exploratory comparisons", [table])


def _measured(tmb: TmbResults, measure: str) -> pd.DataFrame:
    keys = {"threshold": tmb.threshold, "measure": measure}
    return pd.DataFrame(
        {**keys, "model": model, "subset": subset, **tmb.metrics[model][subset][measure]}
        | {"cases": tmb.metrics[model][subset]["cases"]}
        for model in tmb.models
        for subset in tmb.subsets
    ).astype(dict.fromkeys(["value", "ci_low", "ci_high"], float))


def _model(row: Row, target: NamedTarget) -> dict[str, str]:
    return {"Model": target.model_label(row["model"])}


def _auc_and_p(row: Row) -> str:
    lines = [estimate_and_cases(row)]
    if pd.notna(row["p"]):
        lines.append(f"p = {p_value(row['p'], '')}, Holm {p_value(row['p_holm'], '')}")
    return "\n".join(lines)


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
                **test["auc_difference"],
                "reason": test["auc_difference"].get("reason"),
                "p": test["p"],
                "p_holm": test.get("p_holm"),
            }


def _paired_cells(row: Row, target: NamedTarget) -> dict[str, str]:
    return {
        "Comparison": " against ".join(
            target.model_label(row[key]) for key in ("model", "baseline")
        ),
        "Cases": f"{target.label(row['subset'])}, {row['cases']}",
        "Role": row["role"],
        "AUC difference": estimate(row),
        "Sides": str(row["sides"]),
        "p": p_value(row["p"], row["reason"]),
    }
