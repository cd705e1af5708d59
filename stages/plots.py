"""Writes the points of the ROC curves, confusion matrix and training curves for `dvc plots`."""

from pathlib import Path

from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.report.plot_files import write_plot_files


def plots(stage: Stage) -> None:
    write_plot_files(stage, Path("metrics/plots"))


if __name__ == "__main__":
    run_stage(plots)
