"""Measures and compares the TMB models."""

from lungtmb.evaluation.tmb import tmb_metrics
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.stats.settings import StatisticsSettings


def evaluate_tmb(stage: Stage) -> None:
    stage_two = stage.output_of("stage_two")
    predictions = read_frame(stage_two / "predictions.csv")
    statistics = stage.settings("statistics", StatisticsSettings)
    stage.write_metrics(tmb_metrics(predictions, read_json(stage_two / "models.json"), statistics))


if __name__ == "__main__":
    run_stage(evaluate_tmb)
