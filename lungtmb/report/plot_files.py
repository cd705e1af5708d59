"""The points of the charts that the report and `dvc plots` share, and the latter's files.

Those files are in Git, and hold nothing of the test sets.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from lungtmb.evaluation.estimates import TOO_FEW, has_enough
from lungtmb.evaluation.histology import CALIBRATION, confusion
from lungtmb.evaluation.tmb import compared_cases, core_models
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import NotRun, Stage
from lungtmb.stats.roc import roc_curve


def write_plot_files(stage: Stage, folder: Path) -> None:
    """Writes into `folder` a CSV file for each chart of `dvc plots`."""
    losses = ["member", "step", "part", "loss"]
    plots: dict[str, tuple[Callable[[Stage], pd.DataFrame], list[str]]] = {
        "roc": (_roc, ["model", "subset", "false_positive_rate", "sensitivity", "cases"]),
        "confusion": (_confusion, ["source", "reference", "predicted", "share", "cases"]),
        "training_histology": (partial(_losses, "train_histology"), losses),
        "training_weak": (partial(_losses, "train_weak"), losses),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (points, columns) in plots.items():
        try:
            rows = points(stage)[columns].dropna().round(4)
        except NotRun as reason:
            # DVC refuses a file without points, so one empty row carries the reason.
            rows = pd.DataFrame([dict.fromkeys(columns) | {"not_run": str(reason)}])
        write_frame(folder / f"{name}.csv", rows.assign(cohort=stage.source))


def roc_points(
    predictions: pd.DataFrame, models: list[str], core: list[str], subsets: list[str]
) -> pd.DataFrame:
    """The points of each model's ROC curve on each subset, on the same cases as its AUC.

    `predictions` are those at one threshold. Raises `NotRun` if no subset has enough cases.
    """
    curves = []
    for subset, model in product(subsets, models):
        cases = compared_cases(predictions, [*core, model], subset)
        if has_enough(cases.high):
            false, true = roc_curve(cases.high, cases[model])
            rates = {"false_positive_rate": false, "sensitivity": true}
            keys = {"model": model, "subset": subset, "cases": len(cases)}
            curves.append(pd.DataFrame(keys | rates))
    if not curves:
        raise NotRun(f"the {subsets[0]} set has {TOO_FEW}")
    return pd.concat(curves)


def confusion_shares(confusion: pd.DataFrame) -> pd.DataFrame:
    """The counts with each pair's share of its reference class, empty if that has no patch."""
    totals = confusion.groupby(["source", "reference"]).cells.transform("sum")
    return confusion.assign(share=confusion.cells / totals)


def loss_points(history: pd.DataFrame) -> pd.DataFrame:
    """A training history as one row for each member, step and kind of loss."""
    parts = history.rename(columns={"loss": "training", "validation_loss": "validation"})
    return parts.melt(["member", "step"], var_name="part", value_name="loss").dropna()


def _roc(stage: Stage) -> pd.DataFrame:
    stage_two = stage.output_of("stage_two")
    predictions = read_frame(stage_two / "predictions.csv")
    models = read_json(stage_two / "models.json")["primary"]["models"]
    primary = predictions[predictions.threshold == "primary"]
    return roc_points(primary, list(models), core_models(models), ["development"])


def _confusion(stage: Stage) -> pd.DataFrame:
    if not (file := stage.output_of("calibrate") / "cells.npz").exists():
        raise NotRun(f"the study has no {CALIBRATION}")
    with np.load(file) as saved:
        names, known = saved["names"].tolist(), saved["classes"].tolist()
        counts = confusion(saved["labels"], saved["probabilities"], names, known)
        counts = counts.assign(source=CALIBRATION, cases=len(np.unique(saved["groups"])))
    if not counts.cells.any():
        raise NotRun("the raters agree on no patch")
    return confusion_shares(counts)


def _losses(network: str, stage: Stage) -> pd.DataFrame:
    if not (file := stage.output_of(network) / "history.csv").exists():
        raise NotRun("the network is borrowed unchanged")
    return loss_points(read_frame(file))
