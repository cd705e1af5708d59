"""The small, Git-tracked tables that `dvc plots` draws. They hold nothing of the test sets."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from lungtmb.evaluation.histology import CALIBRATION, confusion
from lungtmb.evaluation.tmb import core_models
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import NotRun, Stage
from lungtmb.report.curves import confusion_shares, loss_points, roc_points


def write_plot_files(stage: Stage, folder: Path) -> None:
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
        raise NotRun("the raters agree on no cell")
    return confusion_shares(counts)


def _losses(network: str, stage: Stage) -> pd.DataFrame:
    return loss_points(read_frame(stage.output_of(network) / "history.csv"))
