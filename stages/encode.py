"""Runs each encoder that the study names over the tissue of every slide, into the work store."""

import shutil

from lungtmb.errors import InputError, each_or_all_faults, some_of
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def encode(stage: Stage) -> None:
    inventory = stage.output_of("inventory")
    if not read_json(inventory / "encoders.json"):
        raise NotRun("the study runs no encoder")
    stage.output_of("tiles")

    import pandas as pd

    from lungtmb.encoders.encoding import encode_slide
    from lungtmb.encoders.study import ENCODERS_FILE, read_computed
    from lungtmb.encoders.tiling import is_too_coarse
    from lungtmb.models.embeddings.sources import ENCODED_FILE, of_scorable_cases
    from lungtmb.pipeline.frames import read_frame, write_frame
    from lungtmb.pipeline.parallel import map_inference
    from lungtmb.slides.reading.reader import slide_file

    encoders = read_computed(inventory)
    slides = of_scorable_cases(stage, read_frame(stage.output_of("split") / "slides.csv"))
    files = [slide_file(row, stage.inputs) for row in slides.itertuples()]

    def refuse_coarse_slides(name: str) -> None:
        mpp = encoders[name].network.mpp
        if len(coarse := slides[slides.mpp.map(lambda scan: is_too_coarse(scan, mpp))]):
            raise InputError(
                some_of([f"{row.path} ({row.mpp:g} µm/px)" for row in coarse.itertuples()]),
                f"These slides are too coarse for {name}, which reads {mpp:.3g} µm/px. Give finer "
                "scans, mark them under `exclude` in the slide list, or set "
                f"encoders.{name}.mpp to {coarse.mpp.max():g}. Each slide's scale is in "
                "data/split/slides.csv.",
            )

    def encode_all(name: str) -> pd.DataFrame:
        network, weights = encoders[name].network, encoders[name].weights().absolute()
        found = map_inference(lambda file: encode_slide(file, network, weights), files, name)
        tiles = pd.Series([each.tiles for each in found], slides.index, int)
        print(f"{name}: {tiles.sum():,} tiles from {(tiles > 0).sum()} of {len(slides)} slides.")
        if empty := (tiles.groupby(slides.case_id).sum() == 0).sum():
            print(f"Cases without a tile for {name}, which only other models will score: {empty}.")
        entries = ["/".join(each.folder.parts[-2:]) for each in found]
        keys = [each.key for each in found]  # so that DVC sees when the vectors change
        return slides[["slide_id"]].assign(encoder=name, tiles=tiles, entry=entries, key=keys)

    each_or_all_faults(refuse_coarse_slides, encoders)  # first, as a new scale discards all vectors
    write_frame(stage.folder / ENCODED_FILE, pd.concat(each_or_all_faults(encode_all, encoders)))
    shutil.copyfile(inventory / ENCODERS_FILE, stage.folder / ENCODERS_FILE)


if __name__ == "__main__":
    run_stage(encode)
