"""Fits every logistic regression at both thresholds, and predicts the cases."""

from dataclasses import asdict

import pandas as pd

from lungtmb.cohort.settings import Thresholds
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.tmb.settings import StageTwoSettings
from lungtmb.tmb.training import fit_stage_two

KEPT_COLUMNS = ["case_id", "tmb_train", "tmb_test", "unseen_sites"]


def stage_two(stage: Stage) -> None:
    features = stage.output_of("features")
    cases, blocks = read_frame(features / "cases.csv"), read_json(features / "blocks.json")
    if not cases.tmb_train.any():
        raise NotRun("no development case has a TMB value")
    cases = cases[cases.tmb_train | cases.tmb_test]
    settings = stage.settings("stage_two", StageTwoSettings)

    fitted, predictions = {}, []
    for name, threshold in stage.settings("thresholds", Thresholds):
        high = cases.burden >= threshold
        result = fit_stage_two(cases, high, blocks, settings)
        models = {model: asdict(saved) for model, saved in result.models.items()}
        fitted[name] = {"threshold": threshold, "models": models, "not_run": result.not_run}
        labelled = cases[KEPT_COLUMNS].assign(threshold=name, high=high)
        predictions.append(labelled.join(result.probabilities))
    write_json(stage.folder / "models.json", fitted)
    write_frame(stage.folder / "predictions.csv", pd.concat(predictions))


if __name__ == "__main__":
    run_stage(stage_two)
