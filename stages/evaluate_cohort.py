"""Records where every case and slide went."""

from lungtmb.cohort.losses import complete_case_losses
from lungtmb.cohort.target import read_targets
from lungtmb.evaluation.cohort import cohort_metrics
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import Stage, run_stage


def evaluate_cohort(stage: Stage) -> None:
    cohort = stage.output_of("cohort")
    cases = read_frame(stage.output_of("split") / "cases.csv")
    targets = read_targets(stage.output_of("features"))
    metrics = cohort_metrics(
        cases,
        read_frame(cohort / "slides.csv"),
        read_frame(cohort / "annotations.csv").slide_id,
        read_frame(stage.output_of("features") / "cases.csv").unscored,
        read_frame(cohort / "set_aside.csv").reason,
    )
    metrics["complete_cases"] = complete_case_losses(cases, targets["primary"])
    metrics["thresholds"] = {
        name: {"value": each.threshold, "percentile": each.percentile}
        for name, each in targets.items()
        if not each.column
    }
    stage.write_metrics(metrics)


if __name__ == "__main__":
    run_stage(evaluate_cohort)
