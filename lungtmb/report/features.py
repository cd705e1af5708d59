"""What each feature contributes."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from lungtmb.cohort.target import FEWEST_CASES
from lungtmb.evaluation.coefficients import PER_DEVIATION
from lungtmb.report import paper
from lungtmb.report.blocks import Block, Picture, Table, folded
from lungtmb.report.charts import heatmaps
from lungtmb.report.results import Results, TmbResults
from lungtmb.report.wording import (
    NamedTarget,
    Row,
    auc_and_cases,
    by_subset,
    estimate,
    holm_result,
    number,
    p_value,
    prefixed_estimate,
    tabulate,
    term_label,
)
from lungtmb.tmb.blocks import Feature
from lungtmb.tmb.settings import SELECTED_MODEL

INTERCEPT = "(intercept)"


def coefficients(tmb: TmbResults) -> Iterator[Block]:
    """The table of the lead model's coefficients and, folded, the other models'."""
    target = tmb.target
    values = tmb.table("coefficients")
    main = (values.model == tmb.lead) & (values.per == PER_DEVIATION)
    shown = tabulate(values[main], partial(_term_cells, target=target)).drop(
        columns=["Model", "Per"]
    )
    keys = values.loc[main, ["threshold", "model", "term"]].itertuples(index=False)
    shown[paper.HEADING] = [paper.on_tmb(target, paper.COEFFICIENTS, key) for key in keys]
    yield Table(
        f"coefficients_{tmb.threshold}",
        f"Coefficients of {target.model_label(tmb.lead)} (as in the paper's Table 3)",
        "For one standard deviation of each feature. The penalty shrinks them towards zero. "
        "Each p is two-sided. Holm's allows for the number of features, as does its own interval.",
        shown,
        values[main],
    )
    if not main.all():
        caption = (
            "Contrasts against a reference use a light penalty. The tumour's fractions sum to "
            "one, so theirs move tumour between patterns."
        )
        shown = tabulate(values[~main], partial(_term_cells, target=target))
        name = f"all_coefficients_{tmb.threshold}"
        table = Table(name, "Further coefficients", caption, shown, values)
        yield folded("Contrasts, and the other models' coefficients", [table])


def model_inputs(tmb: TmbResults) -> Iterator[Block]:
    """The table of each regression's inputs, penalty and operating point."""
    target = tmb.target
    values = pd.DataFrame(
        {
            "model": model,
            "inputs": ", ".join(map(target.label, saved["regression"]["inputs"])),
            "inverse_penalty": saved["regression"]["inverse_penalty"],
            "operating_point": saved["operating_point"],
        }
        for model, saved in tmb.models.items()
    )
    chosen = (
        f", and the inputs of {target.label(SELECTED_MODEL)}"
        if SELECTED_MODEL in tmb.models
        else ""
    )
    yield Table(
        f"models_{tmb.threshold}",
        "The regressions",
        f"Cross-validation on {target.label('tmb_train')} chose each inverse penalty C{chosen}.",
        tabulate(
            values,
            lambda row: {
                "Model": target.model_label(row["model"]),
                "Inputs": row["inputs"],
                "C": f"{row['inverse_penalty']:g}",
                "Operating point": number(row["operating_point"]),
            },
        ),
        values,
    )


def formulas(tmb: TmbResults) -> Iterator[Block]:
    """The table of all that it takes to compute each regression's probability by hand."""
    target, rows = tmb.target, []
    for model, saved in tmb.models.items():
        fit = saved["regression"]
        rows.append({"model": model, "term": INTERCEPT, "coefficient": fit["intercept"]})
        terms = zip(fit["coefficients"].items(), fit["means"], fit["scales"], strict=True)
        rows += [
            {"model": model, "term": term, "coefficient": coefficient, "mean": mean, "scale": scale}
            for (term, coefficient), mean, scale in terms
        ]
    values = pd.DataFrame(rows, columns=["model", "term", "coefficient", "mean", "scale"])
    shown = values[values.model == tmb.lead]
    caption = (
        "The log odds are the intercept plus, for each term, its coefficient times (value "
        "\N{MINUS SIGN} mean) / scale. A level is 1 for a case at it and otherwise 0, stage is 1 "
        "to 4, and a gap is the mean. Image features come from the saved model's networks. The "
        "CSV file has every model, unrounded."
    )
    if (share := tmb.models[tmb.lead]["regression"]["over_15y_share"]) is not None:
        caption += (
            f" A former smoker whose time is unspecified is {share:.4f} for quit over 15 years "
            f"ago, and {1 - share:.4f} for quit within 15 years."
        )
    elif "smoking_former" in set(shown.term):
        caption += " Every former smoker counts as quit, time unspecified."
    yield Table(
        f"formulas_{tmb.threshold}",
        f"{target.model_label(tmb.lead)} in full",
        caption,
        tabulate(
            shown,
            lambda row: (
                {"Term": term_label(row["term"], target)}
                | {
                    key.capitalize(): "" if pd.isna(row[key]) else number(row[key], 4)
                    for key in ("coefficient", "mean", "scale")
                }
            ),
        ),
        values,
    )


def feature_aucs(tmb: TmbResults) -> Iterator[Block]:
    """The table of each feature's own AUC."""
    target = tmb.target
    values = tmb.table("feature_aucs")
    name = f"feature_aucs_{tmb.threshold}"
    caption = f"Below 0.5, more of the feature goes with being {target.low}."
    shown = by_subset(
        target,
        values,
        lambda row: {"Feature": term_label(row["feature"], target)},
        auc_and_cases,
        why_absent=f"under {FEWEST_CASES} cases",
    )
    yield Table(name, "Each feature's own AUC", caption, shown, values)


def correlations(results: Results) -> Iterator[Block]:
    """The heat map of the correlations among pattern fractions."""
    target = results.target
    results.stage.output_of("map_slides")
    values = results.table("analyze_tmb", "correlations")
    names = [Feature.of(name).name for name in values["first"].unique()]
    matrix = pd.DataFrame(values.value.to_numpy().reshape(len(names), -1), names, names)
    chart = partial(heatmaps, {"": matrix}, "RdBu_r", -1)
    splits = f"{target.label('tmb_train')} and {target.label('test')}"
    caption = f"Spearman's, over {values.cases.iloc[0]} cases of {splits}."
    caption += "".join(f" Grey: {reason}." for reason in values.reason.dropna().unique())
    title = "Correlations among pattern fractions"
    subtitle = f"Spearman's, n = {values.cases.iloc[0]}."
    yield Picture("correlations", title, caption, chart, values, subtitle=subtitle)


def _term_cells(row: Row, target: NamedTarget) -> dict[str, str]:
    return {
        "Model": target.model_label(row["model"]),
        "Feature": term_label(row["term"], target),
        "Per": row["per"],
        "Coefficient": estimate(row),
        "Odds ratio": prefixed_estimate(row, "odds_ratio", row["reason"], null=1),
        "p": p_value(row.get("p"), row["reason"]),
        "Holm p\nand interval": holm_result(row),
    }
