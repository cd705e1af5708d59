"""Fits every logistic regression at both thresholds, and predicts the cases."""

from threadpoolctl import threadpool_limits

from lungtmb.cohort.target import read_targets
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.tmb.blocks import blocks_from_json
from lungtmb.tmb.nested import nested_at_thresholds
from lungtmb.tmb.settings import StageTwoSettings
from lungtmb.tmb.thresholds import PRIMARY, nested_in_order
from lungtmb.tmb.training import fit_at_thresholds


def stage_two(stage: Stage) -> None:
    features = stage.output_of("features")
    cases = read_frame(features / "cases.csv")
    blocks = blocks_from_json(read_json(features / "blocks.json"))
    targets = read_targets(features)
    if not cases.tmb_train.any():
        outcome = "target" if targets[PRIMARY].column else "TMB"
        raise NotRun(f"no development case has a {outcome} value")
    settings = stage.settings("stage_two", StageTwoSettings)
    scored, dealt = cases[cases.unscored.isna()], read_frame(features / "nested.csv")
    with threadpool_limits(1):  # on a busy machine, threads slow such small products twentyfold
        fitted, predictions = fit_at_thresholds(cases, blocks, targets, settings)
        nested = nested_at_thresholds(scored, dealt, blocks, fitted, settings)
    for model, categories in fitted[PRIMARY]["rare_levels"].items():
        for name, counts in categories.items():
            print(f"Cases that {model} does not score (rare {name}): {sum(counts.values())}.")
    write_json(stage.folder / "models.json", fitted)
    write_frame(stage.folder / "predictions.csv", predictions)
    thresholds = {name: target.threshold for name, target in targets.items()}
    write_frame(stage.folder / "nested.csv", nested_in_order(nested, thresholds))


if __name__ == "__main__":
    run_stage(stage_two)
