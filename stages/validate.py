"""Checks the cohort. It writes only a status, so a cohort that passes again retrains nothing."""

from lungtmb.cohort.expectations import cohort_suites
from lungtmb.cohort.gate import enforce
from lungtmb.cohort.settings import Thresholds
from lungtmb.cohort.target import Target
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.locations import data_docs_folder
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.tables.settings import TableSettings


def validate(stage: Stage) -> None:
    cohort = stage.output_of("cohort")
    cases, slides, annotations = (
        read_frame(cohort / f"{name}.csv") for name in ("cases", "slides", "annotations")
    )
    column = stage.settings("tables", TableSettings).target
    primary = stage.settings("thresholds", Thresholds).primary
    # A percentile waits for the split, and cannot be in the wrong unit.
    target = Target(None if column or isinstance(primary, str) else primary, column)
    suites = cohort_suites(cases, slides, annotations, target)
    enforce(suites, data_docs_folder(stage.name))


if __name__ == "__main__":
    run_stage(validate)
