"""Scores every case with each fold's WS-S1, and with the final one."""

import pandas as pd

from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.parallel import map_inference
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tiles import tiled_slides


def score_weak(stage: Stage) -> None:
    trained = stage.output_of("train_weak")

    start_tensorflow()
    from lungtmb.weak.scoring import FoldModels

    models, tiles = FoldModels.load(trained), stage.settings("tiles", TileSettings)

    def score(slides: pd.DataFrame) -> list[float]:
        return models.case_logits(tiled_slides(slides, stage.inputs, tiles))

    cases = dict(list(read_frame(stage.output_of("split") / "slides.csv").groupby("case_id")))
    logits = map_inference(score, list(cases.values()), "WS-S1 scores")
    write_json(stage.folder / "logits.json", dict(zip(cases, logits, strict=True)))


if __name__ == "__main__":
    run_stage(score_weak)
