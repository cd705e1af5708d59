"""Writes the report: one HTML file, with its figures and tables beside it."""

from lungtmb.pipeline.params import PARAMS_FILE, read_yaml
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.report.contents import contents, uses_slides
from lungtmb.report.page import write_report
from lungtmb.report.results import Results


def report(stage: Stage) -> None:
    results = Results(stage, read_yaml(PARAMS_FILE))
    sections, from_slides = contents(results), uses_slides(results)
    write_report(sections, stage.source, results.target, stage.folder, from_slides, in_study=True)


if __name__ == "__main__":
    run_stage(report)
