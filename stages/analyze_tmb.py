"""Coefficients, calibration, decision curves, triage, subgroups and single features, as tables."""

from threadpoolctl import threadpool_limits

from lungtmb.evaluation.analyses import analyse
from lungtmb.evaluation.question import QuestionSettings, settle
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.stats.estimate import StatisticsSettings
from lungtmb.tmb.settings import AnalysisSettings


def analyze_tmb(stage: Stage) -> None:
    stage_two = stage.output_of("stage_two")
    fitted = read_json(stage_two / "models.json")
    with threadpool_limits(1):  # the products are too small to share among threads
        tables = analyse(
            read_frame(stage.output_of("features") / "cases.csv"),
            read_frame(stage_two / "predictions.csv"),
            fitted,
            stage.settings("classes.tumor", list[str]),
            stage.settings("analyze_tmb", AnalysisSettings),
            stage.settings("statistics", StatisticsSettings),
            settle(stage.settings("question", QuestionSettings), fitted),
        )
    for name, table in tables.items():
        write_frame(stage.folder / f"{name}.csv", table.assign(source=stage.source))


if __name__ == "__main__":
    run_stage(analyze_tmb)
