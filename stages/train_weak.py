"""Trains one WS-S1 for each fold of WS-Train, and a final one on all of it."""

from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.slides.settings import TileSettings
from lungtmb.weak.bags import labelled_cases, training_sets, why_untrainable
from lungtmb.weak.settings import WeakSettings


def train_weak(stage: Stage) -> None:
    stage.output_of("tiles")
    rows = read_frame(stage.output_of("split") / "ws_train.csv")
    if rows.empty:
        raise NotRun("no development case has a label")
    settings = stage.settings("train_weak", WeakSettings)
    tiles, folds = stage.settings("tiles", TileSettings), stage.settings("split.weak_folds", int)
    cases = labelled_cases(rows, stage.inputs, tiles, settings.network)
    sets = training_sets(cases.values(), folds)
    if reason := why_untrainable(sets):
        raise NotRun(reason)

    start_tensorflow()
    from lungtmb.learning.saved import save_members
    from lungtmb.weak.training import train_networks

    fits = train_networks(sets, settings)
    save_members(fits, {"network": settings.network.model_dump(), "final": True}, stage.folder)


if __name__ == "__main__":
    run_stage(train_weak)
