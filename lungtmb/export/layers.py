"""The pictures of a slide on the page, each of which covers exactly its whole cells."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from numpy.typing import NDArray
from PIL import Image

from lungtmb.export.view import SlideView
from lungtmb.models.interface import TileScores
from lungtmb.slides.palette import NOT_TISSUE, palette_bytes
from lungtmb.slides.settings import CELL_PX

SCORE_STEPS = 100
# Viridis has neither pink nor white, so it stands out from H&E and from glass.
SCORE_COLORS = [to_hex(colormaps["viridis"](step / SCORE_STEPS)) for step in range(SCORE_STEPS + 1)]


@dataclass(frozen=True)
class Layer:
    label: str
    url: str
    meanings: dict[str, str]  # of each colour, in the legend's order
    is_scale: bool  # otherwise its colours are classes


def overview_url(view: SlideView) -> str:
    pixels = Image.fromarray(np.asarray(view.overview.convert("RGB")))  # without any metadata
    return _data_url(pixels, "jpeg", quality=90, subsampling="4:4:4")


def map_layers(view: SlideView) -> list[Layer]:
    layers = []
    if view.pattern_map is not None:
        names = {color.lower(): name for name, color in view.colors.items()}
        url = _palette_url(view.pattern_map, view.colors.values())
        layers.append(Layer("Patterns", url, names, is_scale=False))
    values = {color: f"{step / SCORE_STEPS:.2f}" for step, color in enumerate(SCORE_COLORS)}
    for scores in view.tile_scores:
        if len(scores.probabilities):
            url = _palette_url(_score_cells(scores, view.cell_shape), SCORE_COLORS)
            layers.append(Layer(scores.label, url, values, is_scale=True))
    return layers


def _score_cells(scores: TileScores, shape: tuple[int, int]) -> NDArray[np.uint8]:
    """Where tiles overlap, the highest score shows."""
    cells = np.full(shape, NOT_TISSUE, np.uint8)
    for tile in np.argsort(scores.probabilities):
        corner = scores.corners_um[tile]
        edges = np.rint(np.divide([corner, corner + scores.side_um], CELL_PX)).astype(int)
        (top, left), (bottom, right) = edges.clip(0)
        cells[top:bottom, left:right] = round(scores.probabilities[tile] * SCORE_STEPS)
    return cells


def _palette_url(cells: NDArray[np.uint8], colors: Iterable[str]) -> str:
    image = Image.fromarray(cells)
    image.putpalette(palette_bytes(colors))
    return _data_url(image, "png", transparency=NOT_TISSUE)


def _data_url(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
