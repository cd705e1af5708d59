"""Finds the tissue on each slide and decodes it into the work store."""

from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.slides.records import slide_file
from lungtmb.slides.settings import CELL_MM2, TileSettings
from lungtmb.slides.tiles import tile_slide


def tiles(stage: Stage) -> None:
    slides = read_frame(stage.output_of("split") / "slides.csv")
    if slides.empty:
        raise NotRun("the study has no slides")
    settings = stage.settings("tiles", TileSettings)
    files = [slide_file(row, stage.inputs) for row in slides.itertuples()]
    tiled = map_with_progress(lambda file: tile_slide(file, settings), files, "Tiles")
    tissue_mm2 = [slide.tissue_cells * CELL_MM2 for slide in tiled]
    write_frame(stage.folder / "tissue.csv", slides[["slide_id", "case_id"]].assign(mm2=tissue_mm2))


if __name__ == "__main__":
    run_stage(tiles)
