"""How far reduced precision and the tile store's JPEG move a finished study's maps.

Run it in the study's folder. Each variant is held against float32 on the stored tiles, over the
first held-out slides. Prints JSON.
"""

import argparse
import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path

from lungtmb.learning.startup import start_tensorflow

start_tensorflow()

import keras
import numpy as np

from lungtmb.learning.runtime import configure
from lungtmb.learning.windows import UNPACKED
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import MapSetup
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.locations import inputs_folder, output_folder
from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.scoring import fractions
from lungtmb.slides.reading.reader import Slide, SlideFile, slide_file
from lungtmb.slides.tiles import STORED_FILE, TiledSlide, tile_slide
from lungtmb.study.parameters import Parameters


def lossless(file: SlideFile, stored: TiledSlide, folder: Path) -> TiledSlide:
    slide, side = Slide(file.path, file.mpp), stored.tile_px
    kept = np.fromfile(stored.folder / STORED_FILE, np.uint8)
    for number in np.flatnonzero(kept).tolist():
        row, column = divmod(number, math.ceil(slide.width / side))
        (folder / f"{number}.rgb").write_bytes(slide.read(column * side, row * side, side, side))
    (folder / STORED_FILE).write_bytes(UNPACKED * kept)
    return replace(stored, folder=folder)


def measure(count: int, policies: list[str]) -> dict[str, object]:
    params = parse(Parameters, read_yaml(PARAMS_FILE))
    cases, slides = (read_frame(output_folder("split") / f"{n}.csv") for n in ("cases", "slides"))
    rows = slides[slides.case_id.isin(cases.case_id[cases.held_out])].head(count)
    files = [slide_file(row, inputs_folder(params.inputs.source)) for row in rows.itertuples()]
    class_weights = read_json(output_folder("calibrate") / "class_weights.json")

    def maps(policy: str, without_jpeg: bool = False) -> list[np.ndarray]:
        keras.config.set_dtype_policy(policy)
        setup = MapSetup(class_weights, params.map_slides.block_cells)
        model, found = LungCnnHisto.load(output_folder("train_histology"), setup).ensemble, []
        for file in files:
            with tempfile.TemporaryDirectory() as scratch:
                stored = tile_slide(file, params.tiles)
                slide = lossless(file, stored, Path(scratch)) if without_jpeg else stored
                scores = model.at_patches(slide, stored.tissue(), params.map_slides.block_cells)
                found.append(scores[:, 0].argmax(axis=1))
        return found

    def shares(classes: np.ndarray) -> np.ndarray:
        patches = {name: int((classes == i).sum()) for i, name in enumerate(class_weights)}
        return np.array(list(fractions(patches, params.classes).values()), float)

    def against_reference(other: list[np.ndarray]) -> dict[str, float]:
        gaps = [np.nanmax(abs(shares(a) - shares(b))) for a, b in zip(usual, other, strict=True)]
        return {
            "cells_alike": float(np.mean(np.concatenate(usual) == np.concatenate(other))),
            "largest_fraction_gap": float(max(gaps)),
            "median_of_slides_largest_gaps": float(np.median(gaps)),
        }

    if configure() == "GPU":
        raise SystemExit("Hide the GPU, on which every variant would be float16.")
    usual = maps("float32")
    variants = {policy: maps(policy) for policy in policies} | {"no_jpeg": maps("float32", True)}
    compared = {name: against_reference(other) for name, other in variants.items()}
    return {"source": params.inputs.source, "cells": sum(map(len, usual)), **compared}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=20)
    parser.add_argument("--policies", nargs="*", default=["mixed_bfloat16", "mixed_float16"])
    given = parser.parse_args()
    print(json.dumps(measure(given.slides, given.policies)))
