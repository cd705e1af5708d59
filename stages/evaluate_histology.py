"""Measures LungCNN-Histo on each source of Histo-Test."""

from pathlib import Path
from typing import Any

from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def evaluate_histology(stage: Stage) -> None:
    files = sorted((stage.output_of("map_slides") / "test_cells").glob("*.npz"))
    if not files:
        raise NotRun("no held-out slide is annotated")

    import numpy as np
    import pandas as pd

    from lungtmb.evaluation.histology import confusion, histology_metrics
    from lungtmb.pipeline.frames import write_frame
    from lungtmb.slides.settings import ClassSettings
    from lungtmb.stats.estimate import StatisticsSettings

    names = stage.settings("classes", ClassSettings).names
    statistics = stage.settings("statistics", StatisticsSettings)

    def measure(file: Path) -> tuple[dict[str, Any], pd.DataFrame]:
        with np.load(file) as saved:
            labels, scores, groups = saved["labels"], saved["probabilities"], saved["groups"]
            known = saved["classes"].tolist()
        return (
            histology_metrics(labels, scores, groups, names, known, statistics),
            confusion(labels, scores, names, known).assign(source=file.stem),
        )

    metrics, confusions = zip(*map(measure, files), strict=True)
    stage.write_metrics({file.stem: each for file, each in zip(files, metrics, strict=True)})
    write_frame(stage.folder / "confusion.csv", pd.concat(confusions))
    mean, cases, patches = None, 0, 0
    if (calibration := stage.output_of("calibrate") / "cells.npz").exists():
        found, _ = measure(calibration)
        mean, cases, patches = found["auc"]["mean"]["value"], found["cases"], found["cells"]
    stage.write_summary(
        {"calibration_auc": mean, "calibration_cases": cases, "calibration_cells": patches}
    )


if __name__ == "__main__":
    run_stage(evaluate_histology)
