"""Finds the tissue on each slide, decodes it for any network of pixels, and draws it."""

from typing import Any

from lungtmb.pipeline.files import has_rows
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def tiles(stage: Stage) -> None:
    if not has_rows(stage.output_of("split") / "slides.csv"):
        raise NotRun("the study has no slides")

    from lungtmb.pipeline.frames import read_frame, write_frame
    from lungtmb.pipeline.parallel import map_with_progress
    from lungtmb.slides import drawing
    from lungtmb.slides.color import LAB_COLUMNS, tissue_color
    from lungtmb.slides.reading.reader import slide_file
    from lungtmb.slides.settings import PATCH_MM2, TileSettings
    from lungtmb.slides.tiles import SurveyedSlide, survey_slide, tile_slide

    slides = read_frame(stage.output_of("split") / "slides.csv")
    settings = stage.settings("tiles", TileSettings)
    has_patterns = stage.is_set("inputs.annotations") or not stage.why_not_run("borrow")
    decodes = has_patterns or stage.settings("train_weak.enabled", bool)
    marking = "Synthetic data. " if stage.source == SYNTHETIC else ""

    def tile_and_draw(row: Any) -> tuple[SurveyedSlide, bytes, dict[str, float]]:
        file = slide_file(row, stage.inputs)
        slide = tile_slide(file, settings) if decodes else survey_slide(file)
        layers = slide.overview(), slide.tissue(), slide.missing()
        picture = drawing.outlined(*layers)
        legend = drawing.legend(slide.tissue_patches, slide.missing_patches, slide.unusable)
        page = drawing.captioned(picture, [(f"{marking}{row.slide_id}", "white"), *legend])
        drawing.save_jpeg(page, stage.folder / "pictures" / f"{row.slide_id}.jpg")
        color = dict(zip(LAB_COLUMNS, tissue_color(*layers[:2]) or [], strict=False))
        return slide, drawing.thumbnail(*layers, row.slide_id, legend[0][0]), color

    results = map_with_progress(tile_and_draw, list(slides.itertuples()), "Tiles", distributed=True)
    tiled, thumbnails, colors = zip(*results, strict=True)
    drawing.save_contact_sheets(thumbnails, f"{marking}Tissue is outlined in green.", stage.folder)
    tissue = slides[["slide_id", "case_id"]].assign(
        mm2=[slide.tissue_patches * PATCH_MM2 for slide in tiled],
        missing_mm2=[slide.missing_patches * PATCH_MM2 for slide in tiled],
        unscored=[slide.unusable for slide in tiled],
        **{channel: [color.get(channel) for color in colors] for channel in LAB_COLUMNS},
    )
    write_frame(stage.folder / "tissue.csv", tissue)
    if damaged := (tissue.missing_mm2 > 0).sum():
        print(f"Slides with damage that is left out: {damaged}. See {stage.folder}.")
    for reason, count in tissue.unscored.value_counts().items():
        print(f"Unusable slides ({reason}): {count}.")
    if tissue.unscored.count():
        print(
            f"Their cases get no score; {stage.folder}/tissue.csv names them. To score a case on "
            "its other slides, mark the unusable one under `exclude` in the slide list."
        )


if __name__ == "__main__":
    run_stage(tiles)
