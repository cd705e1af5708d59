"""Measures agreement among the raters of Histo-Test."""

from lungtmb.pipeline.files import has_rows
from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def evaluate_raters(stage: Stage) -> None:
    listed = stage.output_of("split") / "histo_test.csv"
    if not has_rows(listed):
        raise NotRun("no held-out slide is annotated")

    from lungtmb.evaluation.raters import concordance_metrics
    from lungtmb.pipeline.frames import read_frame
    from lungtmb.slides.annotations.labels import annotated_slides
    from lungtmb.slides.settings import ClassSettings
    from lungtmb.stats.estimate import StatisticsSettings

    rows, classes = read_frame(listed), stage.settings("classes", ClassSettings)
    slides = ((each.case_id, each.raters) for each in annotated_slides(rows, stage.inputs, classes))
    statistics = stage.settings("statistics", StatisticsSettings)
    stage.write_metrics(concordance_metrics(slides, classes, statistics))


if __name__ == "__main__":
    run_stage(evaluate_raters)
