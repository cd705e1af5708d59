"""The pattern map of a slide: one pixel a cell, holding the position in the model's classes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lungtmb.histology.ensemble import Ensemble
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.store import cached
from lungtmb.slides.palette import NOT_TISSUE, class_color, palette_bytes
from lungtmb.slides.tiles import TiledSlide

Map = NDArray[np.uint8]


@dataclass(frozen=True)
class SlideMap:
    classes: Map
    cells: dict[str, int]
    replica_cells: list[dict[str, int]]  # had each replica drawn the map alone


def map_slide(slide: TiledSlide, model: Ensemble, block_cells: int) -> SlideMap:
    def write_map(folder: Path) -> None:
        tissue = slide.tissue()
        classes = np.full(tissue.shape, NOT_TISSUE, np.uint8)
        counts = np.zeros((1 + model.replicas, len(model.classes)), int)
        for cells, inside, block in model.blocks(slide, tissue, block_cells):
            by_member = block.classes.numpy()[inside].T
            classes[cells] = by_member[0]
            counts += [np.bincount(member, minlength=counts.shape[1]) for member in by_member]
        Image.fromarray(classes).save(folder / "map.png", compress_level=1)
        write_json(folder / "cells.json", counts.tolist())

    folder = cached("maps", (slide.key, model.key, block_cells), write_map)
    counts = [
        dict(zip(model.classes, row, strict=True)) for row in read_json(folder / "cells.json")
    ]
    with Image.open(folder / "map.png") as image:
        return SlideMap(np.asarray(image), counts[0], counts[1:])


def save_picture(path: Path, pattern_map: Map, model_classes: list[str], names: list[str]) -> None:
    """A palette PNG, so that it both shows the colours and keeps the indices."""
    image = Image.fromarray(pattern_map)
    image.putpalette(palette_bytes(class_color(names.index(name)) for name in model_classes))
    image.save(path)
