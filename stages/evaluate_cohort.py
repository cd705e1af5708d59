"""Records where every case and slide went."""

from lungtmb.evaluation.cohort import cohort_metrics
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import Stage, run_stage


def evaluate_cohort(stage: Stage) -> None:
    cohort = stage.output_of("cohort")
    metrics = cohort_metrics(
        read_frame(stage.output_of("split") / "cases.csv"),
        read_frame(cohort / "slides.csv"),
        read_frame(cohort / "annotations.csv").slide_id,
        read_frame(stage.output_of("features") / "cases.csv").unscored,
        read_frame(cohort / "set_aside.csv").reason,
    )
    stage.write_metrics(metrics)


if __name__ == "__main__":
    run_stage(evaluate_cohort)
