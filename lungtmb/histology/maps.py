"""The pattern map of a slide: a PNG with one pixel a cell, whose palette index is the class."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from lungtmb.histology.ensemble import Ensemble
from lungtmb.pipeline.store import cached
from lungtmb.slides.tiles import TiledSlide

NOT_TISSUE = 255
# Paul Tol's "muted" scheme, which stays distinct under colour blindness.
PALETTE = ["CC6677", "88CCEE", "882255", "117733", "AA4499", "999933", "332288", "44AA99", "DDCC77"]


def map_slide(slide: TiledSlide, model: Ensemble, block_cells: int) -> Path:
    """The map's file in the work store. Indices follow `model.classes`."""

    def write_map(folder: Path) -> None:
        tissue = slide.tissue()
        classes = np.full(tissue.shape, NOT_TISSUE, np.uint8)
        for cells, probabilities in model.blocks(slide, tissue, block_cells):
            classes[cells] = probabilities.argmax(axis=1)
        image = Image.fromarray(classes)
        image.putpalette(bytes.fromhex("".join(islice(cycle(PALETTE), NOT_TISSUE)) + "FFFFFF"))
        image.save(folder / "map.png")

    return cached("maps", (slide.key, model.key, block_cells), write_map) / "map.png"


def count_cells(map_file: Path, classes: list[str]) -> dict[str, int]:
    with Image.open(map_file) as image:
        return dict(zip(classes, image.histogram(), strict=False))
