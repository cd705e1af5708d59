"""Gathers one row of features a case: all that stage two needs, with no slides or networks."""

import numpy as np
import pandas as pd
from PIL import Image

from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.slides.settings import ClassSettings
from lungtmb.tmb.blocks import feature_blocks, with_embedding_scores, with_out_of_fold_score
from lungtmb.tmb.features import fractions, image_features
from lungtmb.tmb.limits import ChosenFeatureSettings, area_limits
from lungtmb.tmb.settings import WEAK_BLOCK, FeatureSettings
from lungtmb.tmb.spatial import Map


def features(stage: Stage) -> None:
    cases = read_frame(stage.output_of("split") / "cases.csv")
    limits = settle_limits(stage, cases.case_id[cases.histo_train | cases.ws_train])
    write_json(stage.folder / "limits.json", limits.model_dump())
    cases = cases[cases.excluded.isna()].join(measure_cases(stage, limits), on="case_id")
    for reason, count in cases.unscored.value_counts().items():
        print(f"Cases without a score ({reason}): {count}.")
    write_frame(stage.folder / "replicas.csv", replica_fractions(stage))
    declared = read_frame(stage.output_of("cohort") / "features.csv").set_index("case_id")
    cases = with_out_of_fold_score(cases.join(declared, on="case_id"), WEAK_BLOCK)
    if not stage.why_not_run("train_attention"):
        logits = read_json(stage.output_of("train_attention") / "logits.json")
        cases = with_embedding_scores(cases, logits)
    write_frame(stage.folder / "cases.csv", cases)
    dealt = pd.DataFrame(columns=["case_id"])
    if not stage.why_not_run("cross_validate"):
        dealt = read_frame(stage.output_of("cross_validate") / "folds.csv")
    write_frame(stage.folder / "nested.csv", dealt)
    reasons = map(stage.why_not_run, ["map_slides", "score_weak", "train_attention"])
    blocks = feature_blocks(cases[cases.tmb_train], declared, *reasons)
    write_json(stage.folder / "blocks.json", blocks)


def settle_limits(stage: Stage, training: pd.Series) -> FeatureSettings:
    training_mm2 = []
    if not stage.why_not_run("tiles"):
        tissue = read_frame(stage.output_of("tiles") / "tissue.csv")
        usable = tissue[tissue.case_id.isin(training) & tissue.unscored.isna()]
        training_mm2 = usable.groupby("case_id").mm2.sum().tolist()
    return area_limits(training_mm2, stage.settings("features", ChosenFeatureSettings))


def measure_cases(stage: Stage, limits: FeatureSettings) -> pd.DataFrame:
    """Image features by case, from whichever networks the study has."""
    if stage.why_not_run("tiles"):
        return pd.DataFrame(columns=["unscored"], index=pd.Index([], dtype="str"))
    tissue = read_frame(stage.output_of("tiles") / "tissue.csv").set_index("slide_id")
    cells, logits = {}, {}
    if not stage.why_not_run("map_slides"):
        by_slide = read_frame(stage.output_of("map_slides") / "cells.csv").set_index("slide_id")
        cells = by_slide.groupby(tissue.case_id).sum().to_dict("index")
    if not stage.why_not_run("score_weak"):
        logits = read_json(stage.output_of("score_weak") / "logits.json")
    classes = stage.settings("classes", ClassSettings)
    measured = {}
    for case, slides in tissue.groupby("case_id"):
        mm2, maps = slides.mm2.sum(), (read_map(stage, slide_id) for slide_id in slides.index)
        measures, unusable = (mm2, cells.get(case), logits.get(case)), slides.unscored.fillna("")
        found = image_features(*measures, classes, limits, maps, unusable.tolist())
        measured[case] = {"unscored": None, "tissue_mm2": mm2} | found
    return pd.DataFrame.from_dict(measured, orient="index")


def read_map(stage: Stage, slide_id: str) -> Map:
    with Image.open(stage.output_of("map_slides") / "maps" / f"{slide_id}.png") as image:
        return np.asarray(image)


def replica_fractions(stage: Stage) -> pd.DataFrame:
    """What each replica alone finds, from which a comparison learns how much retraining matters."""
    if stage.why_not_run("map_slides"):
        return pd.DataFrame(columns=["case_id", "replica"])
    cells = read_frame(stage.output_of("map_slides") / "replica_cells.csv").set_index("slide_id")
    case_of = read_frame(stage.output_of("tiles") / "tissue.csv").set_index("slide_id").case_id
    by_case = cells.groupby([case_of[cells.index], "replica"]).sum().to_dict("index")
    classes = stage.settings("classes", ClassSettings)
    return pd.DataFrame(
        {"case_id": case, "replica": replica} | fractions(counts, classes)
        for (case, replica), counts in by_case.items()
    )


if __name__ == "__main__":
    run_stage(features)
