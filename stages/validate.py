"""Checks the cohort. It writes only a status, so a cohort that passes again retrains nothing."""

from lungtmb.cohort.expectations import cohort_suites, faults_of_thresholds
from lungtmb.cohort.gate import enforce
from lungtmb.cohort.settings import Thresholds
from lungtmb.cohort.target import primary_target
from lungtmb.errors import InputError
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.locations import data_docs_folder
from lungtmb.pipeline.stage import Stage, run_stage


def validate(stage: Stage) -> None:
    cohort = stage.output_of("cohort")
    cases, slides, annotations = (
        read_frame(cohort / f"{name}.csv") for name in ("cases", "slides", "annotations")
    )
    target = primary_target(stage)
    thresholds = Thresholds(
        primary=stage.settings("thresholds.primary", float),
        secondary=stage.settings("thresholds.secondary", float),
    )
    if not target.column and (problems := list(faults_of_thresholds(cases, thresholds))):
        raise InputError(*problems)
    suites = cohort_suites(cases, slides, annotations, target)
    enforce(suites, data_docs_folder(stage.name))


if __name__ == "__main__":
    run_stage(validate)
