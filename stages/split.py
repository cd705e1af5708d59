"""Splits the cases, and gives each network a list that holds nothing of the test sets."""

from dataclasses import asdict

import pandas as pd

from lungtmb.cohort.expectations import faults_of_thresholds, split_suites
from lungtmb.cohort.gate import enforce
from lungtmb.cohort.settings import SplitSettings, Thresholds
from lungtmb.cohort.splits import split_cases, with_hold_out
from lungtmb.cohort.target import TARGETS_FILE, Target, settled_targets
from lungtmb.errors import InputError
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.locations import data_docs_folder
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.tables.settings import TableSettings

SLIDE_COLUMNS = ["slide_id", "case_id", "source", "path", "md5", "mpp"]


def split(stage: Stage) -> None:
    cohort = stage.output_of("cohort")
    slides = read_frame(cohort / "slides.csv")
    slides = slides.loc[slides.excluded.isna(), SLIDE_COLUMNS]
    annotations = slides.merge(read_frame(cohort / "annotations.csv"), on="slide_id")
    labelled = {
        case: set(" ".join(rows.classes).split()) for case, rows in annotations.groupby("case_id")
    }
    settings, cases = stage.settings("split", SplitSettings), read_frame(cohort / "cases.csv")
    target = _settle_targets(stage, with_hold_out(cases, stage.source, settings))
    cases = split_cases(cases, labelled, stage.source, settings, target)
    enforce(split_suites(cases, slides, labelled, target), data_docs_folder(stage.name))

    used = cases[cases.excluded.isna()]
    print(f"Held out: {used.held_out.sum()} of {len(used)} cases.")
    if settings.held_out_sites is None and used.site.notna().any() and not used.unseen_sites.any():
        print(
            "No whole site is held out. Name some in split.held_out_sites, "
            "or set it to [] to hold out the full share by case."
        )

    write_frame(stage.folder / "cases.csv", cases)
    slides = slides[slides.case_id.isin(used.case_id)]
    embedded = slides[["slide_id", "case_id"]].merge(read_frame(cohort / "embeddings.csv"))
    slides = slides.dropna(subset="mpp")  # the others have only their embeddings
    write_frame(stage.folder / "slides.csv", slides)
    for name in ("histo_train", "histo_calibration", "histo_test"):
        rows = annotations[annotations.case_id.isin(cases.case_id[cases[name]])]
        write_frame(stage.folder / f"{name}.csv", rows)
    high = target.is_high(cases)
    weak = cases.assign(high=high).loc[cases.ws_train, ["case_id", "site", "high", "weak_fold"]]
    write_frame(stage.folder / "ws_train.csv", slides.merge(weak, on="case_id"))
    write_frame(stage.folder / "embeddings.csv", embedded.merge(weak, "left", "case_id"))


def _settle_targets(stage: Stage, cases: pd.DataFrame) -> Target:
    """The primary target. It writes them all, so that later stages share their thresholds."""
    targets = settled_targets(
        stage.settings("tables", TableSettings).target,
        stage.settings("thresholds", Thresholds),
        cases[cases.excluded.isna() & ~cases.held_out],
    )
    if problems := list(faults_of_thresholds(cases, targets)):
        raise InputError(*problems)
    for name, each in targets.items():
        if each.percentile:
            origin = f"percentile {each.percentile:g} of the development cases"
            print(f"The {name} threshold is {each.threshold:g}: {origin}.")
    write_json(stage.folder / TARGETS_FILE, {name: asdict(each) for name, each in targets.items()})
    return targets["primary"]


if __name__ == "__main__":
    run_stage(split)
