"""Measures LungCNN-Histo on each source of Histo-Test."""

import numpy as np
import pandas as pd

from lungtmb.evaluation.histology import confusion, histology_metrics
from lungtmb.pipeline.frames import write_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.slides.settings import ClassSettings
from lungtmb.stats.settings import StatisticsSettings


def evaluate_histology(stage: Stage) -> None:
    files = sorted((stage.output_of("map_slides") / "test_cells").glob("*.npz"))
    if not files:
        raise NotRun("no held-out slide is annotated")
    names = stage.settings("classes", ClassSettings).names
    statistics = stage.settings("statistics", StatisticsSettings)
    metrics, confusions = {}, []
    for file in files:
        with np.load(file) as saved:
            labels, scores, groups = saved["labels"], saved["probabilities"], saved["groups"]
            known = saved["classes"].tolist()
        metrics[file.stem] = histology_metrics(labels, scores, groups, names, known, statistics)
        confusions.append(confusion(labels, scores, names, known).assign(source=file.stem))
    stage.write_metrics(metrics)
    write_frame(stage.folder / "confusion.csv", pd.concat(confusions))


if __name__ == "__main__":
    run_stage(evaluate_histology)
