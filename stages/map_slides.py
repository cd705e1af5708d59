"""Maps every slide, and scores the consensus cells of Histo-Test."""

from typing import Any

import pandas as pd

from lungtmb.histology.settings import MapSettings
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.parallel import map_inference
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.slides.annotations.records import annotated_slides
from lungtmb.slides.reading.reader import slide_file
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.slides.tiles import tile_slide


def map_slides(stage: Stage) -> None:
    class_weights = read_json(stage.output_of("calibrate") / "class_weights.json")

    start_tensorflow()
    from lungtmb.histology.ensemble import Ensemble
    from lungtmb.histology.maps import map_slide, save_picture
    from lungtmb.histology.reference import score_consensus

    model = Ensemble.load(stage.output_of("train_histology"), class_weights)
    classes = stage.settings("classes", ClassSettings)
    tiles = stage.settings("tiles", TileSettings)
    block_cells = stage.settings("map_slides", MapSettings).block_cells
    for folder in ("maps", "test_cells"):
        (stage.folder / folder).mkdir(exist_ok=True)

    def map_and_count(row: Any) -> list[dict[str, Any]]:
        drawn = map_slide(tile_slide(slide_file(row, stage.inputs), tiles), model, block_cells)
        picture = stage.folder / "maps" / f"{row.slide_id}.png"
        save_picture(picture, drawn.classes, model.classes, classes.names)
        return [{"slide_id": row.slide_id, **each} for each in (drawn.cells, *drawn.replica_cells)]

    slides = list(read_frame(stage.output_of("split") / "slides.csv").itertuples())
    together, *alone = map(
        pd.DataFrame, zip(*map_inference(map_and_count, slides, "Maps"), strict=True)
    )
    write_frame(stage.folder / "cells.csv", together)
    by_replica = pd.concat(counts.assign(replica=i) for i, counts in enumerate(alone))
    write_frame(stage.folder / "replica_cells.csv", by_replica)

    for source, rows in read_frame(stage.output_of("split") / "histo_test.csv").groupby("source"):
        annotated = annotated_slides(rows, stage.inputs, classes)
        cells = score_consensus(annotated, model, tiles, block_cells)
        cells.save(stage.folder / "test_cells" / f"{source}.npz", classes.names, model.classes)


if __name__ == "__main__":
    run_stage(map_slides)
