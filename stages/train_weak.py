"""Trains one WS-S1 for each fold of WS-Train."""

from collections import Counter

from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.slides.records import tiled_slides
from lungtmb.slides.settings import TileSettings
from lungtmb.weak.bags import LabelledCase, tile_corners
from lungtmb.weak.settings import WeakSettings

MIN_CASES_PER_CLASS = 3  # outside each fold; early stopping holds some of them back


def train_weak(stage: Stage) -> None:
    stage.output_of("tiles")
    rows = read_frame(stage.output_of("split") / "ws_train.csv")
    if rows.empty:
        raise NotRun("no development case has a TMB value")
    settings = stage.settings("train_weak", WeakSettings)
    tiles, folds = stage.settings("tiles", TileSettings), stage.settings("split.weak_folds", int)
    cases = []
    for (_, high, fold), group in rows.groupby(["case_id", "high", "weak_fold"]):
        slides = tiled_slides(group, stage.inputs, tiles)
        if any(len(tile_corners(slide, settings.network)) for slide in slides):
            cases.append(LabelledCase(slides, bool(high), int(fold)))
    for fold in range(folds):
        counts = Counter(case.label for case in cases if case.fold != fold)
        if min(counts[True], counts[False]) < MIN_CASES_PER_CLASS:
            high = sum(case.label for case in cases)
            raise NotRun(f"too few cases with a tile of tissue: {high} high of {len(cases)}")

    start_tensorflow()
    from lungtmb.learning.saved import save_members
    from lungtmb.weak.training import train_folds

    fits = train_folds(cases, folds, settings)
    save_members(fits, {"network": settings.network.model_dump()}, stage.folder)


if __name__ == "__main__":
    run_stage(train_weak)
