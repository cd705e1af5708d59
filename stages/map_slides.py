"""Maps every slide, and scores the consensus cells of Histo-Test."""

from typing import Any

import numpy as np
import pandas as pd

from lungtmb.histology.settings import MapSettings
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.slides.records import annotated_slides, slide_file
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.slides.tiles import tile_slide


def map_slides(stage: Stage) -> None:
    class_weights = read_json(stage.output_of("calibrate") / "class_weights.json")

    start_tensorflow()
    from lungtmb.histology.ensemble import Ensemble
    from lungtmb.histology.maps import count_cells, map_slide, save_picture
    from lungtmb.histology.reference import score_consensus

    model = Ensemble.load(stage.output_of("train_histology"), class_weights)
    classes = stage.settings("classes", ClassSettings)
    tiles = stage.settings("tiles", TileSettings)
    block_cells = stage.settings("map_slides", MapSettings).block_cells
    for folder in ("maps", "test_cells"):
        (stage.folder / folder).mkdir(exist_ok=True)

    def map_and_count(row: Any) -> dict[str, object]:
        slide = tile_slide(slide_file(row, stage.inputs), tiles)
        pattern_map = map_slide(slide, model, block_cells)
        picture = stage.folder / "maps" / f"{row.slide_id}.png"
        save_picture(picture, pattern_map, model.classes, classes.names)
        return {"slide_id": row.slide_id, **count_cells(pattern_map, model.classes)}

    slides = list(read_frame(stage.output_of("split") / "slides.csv").itertuples())
    counts = map_with_progress(map_and_count, slides, "Maps")
    write_frame(stage.folder / "cells.csv", pd.DataFrame(counts))

    for source, rows in read_frame(stage.output_of("split") / "histo_test.csv").groupby("source"):
        annotated = annotated_slides(rows, stage.inputs, classes)
        cells = score_consensus(annotated, model, tiles, block_cells)
        path = stage.folder / "test_cells" / f"{source}.npz"
        np.savez(path, classes=model.classes, **cells._asdict())


if __name__ == "__main__":
    run_stage(map_slides)
