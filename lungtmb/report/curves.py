"""The points behind the charts that both the report and `dvc plots` draw."""

from itertools import product

import pandas as pd
from sklearn.metrics import roc_curve

from lungtmb.evaluation.few_cases import TOO_FEW, has_enough
from lungtmb.evaluation.tmb import compared_cases
from lungtmb.pipeline.stage import NotRun


def roc_points(
    predictions: pd.DataFrame, models: list[str], core: list[str], subsets: list[str]
) -> pd.DataFrame:
    """From the predictions at one threshold, on the same cases as the AUCs."""
    curves = []
    for subset, model in product(subsets, models):
        cases = compared_cases(predictions, [*core, model], subset)
        if has_enough(cases.high):
            false, true, _ = roc_curve(cases.high, cases[model])
            rates = {"false_positive_rate": false, "sensitivity": true}
            keys = {"model": model, "subset": subset, "cases": len(cases)}
            curves.append(pd.DataFrame(keys | rates))
    if not curves:
        raise NotRun(f"the {subsets[0]} set has {TOO_FEW}")
    return pd.concat(curves)


def confusion_shares(confusion: pd.DataFrame) -> pd.DataFrame:
    """Adds each pair's share of its reference class, which is empty if the class has no cell."""
    totals = confusion.groupby(["source", "reference"]).cells.transform("sum")
    return confusion.assign(share=confusion.cells / totals)


def loss_points(history: pd.DataFrame) -> pd.DataFrame:
    parts = history.rename(columns={"loss": "training", "validation_loss": "validation"})
    return parts.melt(["member", "step"], var_name="part", value_name="loss").dropna()
