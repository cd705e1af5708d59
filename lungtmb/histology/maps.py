"""The pattern map of a slide: one pixel a cell, holding the position in the model's classes."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from lungtmb.histology.ensemble import Ensemble
from lungtmb.pipeline.store import cached
from lungtmb.slides.palette import NOT_TISSUE, class_color
from lungtmb.slides.tiles import TiledSlide

Map = NDArray[np.uint8]


def map_slide(slide: TiledSlide, model: Ensemble, block_cells: int) -> Map:
    def write_map(folder: Path) -> None:
        tissue = slide.tissue()
        classes = np.full(tissue.shape, NOT_TISSUE, np.uint8)
        for cells, probabilities in model.blocks(slide, tissue, block_cells):
            classes[cells] = probabilities.argmax(axis=1)
        Image.fromarray(classes).save(folder / "map.png")

    folder = cached("maps", (slide.key, model.key, block_cells), write_map)
    with Image.open(folder / "map.png") as image:
        return np.asarray(image)


def count_cells(pattern_map: Map, model_classes: list[str]) -> dict[str, int]:
    return {name: int(np.count_nonzero(pattern_map == i)) for i, name in enumerate(model_classes)}


def save_picture(path: Path, pattern_map: Map, model_classes: list[str], names: list[str]) -> None:
    """A palette PNG, so that it both shows the colours and keeps the indices."""
    colors = np.full((256, 3), 255, np.uint8)
    for index, name in enumerate(model_classes):
        colors[index] = ImageColor.getrgb(class_color(names.index(name)))
    image = Image.fromarray(pattern_map)
    image.putpalette(colors.tobytes())
    image.save(path)
