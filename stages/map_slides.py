"""Maps every slide, and scores the consensus patches of Histo-Test."""

import shutil
from typing import Any

from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.stage import Stage, run_stage


def map_slides(stage: Stage) -> None:
    calibrated = stage.output_of("calibrate")

    import pandas as pd
    from PIL import Image

    from lungtmb.models.histology.model import LungCnnHisto
    from lungtmb.models.histology.settings import CLASS_WEIGHTS_FILE, MapSettings
    from lungtmb.models.interface import MapSetup, PatternMap
    from lungtmb.pipeline.frames import read_frame, write_frame
    from lungtmb.pipeline.parallel import map_inference
    from lungtmb.slides.annotations.labels import annotated_slides
    from lungtmb.slides.reading.reader import slide_file
    from lungtmb.slides.settings import (
        ClassSettings,
        TileSettings,
        area_mm2,
        class_color,
        palette_bytes,
    )
    from lungtmb.slides.tiles import tile_slide

    class_weights = read_json(calibrated / CLASS_WEIGHTS_FILE)
    settings = stage.settings("map_slides", MapSettings)
    setup = MapSetup(class_weights, settings.block_cells)
    model = LungCnnHisto.load(stage.output_of(LungCnnHisto.trained_in), setup)
    from lungtmb.models.histology.reference import score_consensus  # once TensorFlow is set up

    classes = stage.settings("classes", ClassSettings)
    tiles = stage.settings("tiles", TileSettings)
    for folder in ("maps", "certainty", "test_cells"):
        (stage.folder / folder).mkdir(exist_ok=True)

    def draw(row: Any) -> PatternMap:
        drawn = model.pattern_map(tile_slide(slide_file(row, stage.inputs), tiles))
        picture = Image.fromarray(drawn.classes())
        colors = (class_color(classes.names.index(name)) for name in drawn.patches)
        picture.putpalette(palette_bytes(colors))  # so it shows colours and keeps the indices
        picture.save(stage.folder / "maps" / f"{row.slide_id}.png")
        shutil.copyfile(drawn.certainty_file, stage.folder / "certainty" / f"{row.slide_id}.png")
        return drawn

    slides = read_frame(stage.output_of("split") / "slides.csv")
    maps = map_inference(draw, list(slides.itertuples()), "Maps")
    by_member = zip(*((each.patches, *each.replica_patches) for each in maps), strict=True)
    together, *alone = (slides[["slide_id"]].join(pd.DataFrame(counts)) for counts in by_member)
    write_frame(stage.folder / "cells.csv", together)
    by_replica = pd.concat(counts.assign(replica=i) for i, counts in enumerate(alone))
    write_frame(stage.folder / "replica_cells.csv", by_replica)
    if model.ensemble.replicas > 1:
        from_mm2 = settings.quick_from_mm2 or model.ensemble.slow_from_mm2
        mm2 = pd.Series([area_mm2(sum(each.patches.values())) for each in maps])
        is_large = mm2.groupby(slides.case_id).transform("sum") >= from_mm2
        for slide_id, drawn, is_needed in zip(slides.slide_id, maps, is_large, strict=True):
            if is_needed and drawn.quick_file:
                (stage.folder / "quick").mkdir(exist_ok=True)
                shutil.copyfile(drawn.quick_file, stage.folder / "quick" / f"{slide_id}.png")

    for source, rows in read_frame(stage.output_of("split") / "histo_test.csv").groupby("source"):
        annotated = annotated_slides(rows, stage.inputs, classes)
        patches = score_consensus(annotated, model.ensemble, tiles, settings.block_cells)
        file = stage.folder / "test_cells" / f"{source}.npz"
        patches.save(file, classes.names, model.ensemble.classes)


if __name__ == "__main__":
    run_stage(map_slides)
