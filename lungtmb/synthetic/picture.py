"""Turns a layout into a stained picture."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from lungtmb.synthetic.layout import Layout
from lungtmb.synthetic.patterns import PATTERNS
from lungtmb.synthetic.sketch import PX_PER_UM, Sketch, to_pixels
from lungtmb.synthetic.stain import SHADES, Material, palette

SEAM_PX = 3 * PX_PER_UM
GRAIN_SIZES_PX = (3, 24)


def paint(
    rng: np.random.Generator, layout: Layout, atypia: float, dyes: NDArray[np.float64]
) -> NDArray[np.uint8]:
    """RGB at `PX_PER_UM`."""
    materials = _draw_regions(rng, layout, atypia)
    colour_indices = materials * np.uint8(SHADES) + _grain(rng, *materials.shape)
    rgb = cv2.applyColorMap(colour_indices, palette(dyes, atypia)[:, None])
    return np.asarray(cv2.GaussianBlur(rgb, (3, 3), 0))


def _draw_regions(rng: np.random.Generator, layout: Layout, atypia: float) -> NDArray[np.uint8]:
    materials = np.full(to_pixels(layout.size_um)[::-1], Material.AIR, np.uint8)
    outlines = []
    for region, label in zip(layout.regions, layout.labels, strict=True):
        parts = [to_pixels(shapely.get_coordinates(part)) for part in shapely.get_parts(region)]
        left, top, width, height = cv2.boundingRect(np.concatenate(parts).clip(min=0))
        window = materials[top : top + height, left : left + width]
        sketch = Sketch(rng, np.array(window.shape[::-1]), atypia)
        PATTERNS[label](sketch)
        inside = cv2.fillPoly(np.zeros_like(window), parts, 1, offset=(-left, -top))
        np.copyto(window, sketch.materials, where=inside.view(bool))
        outlines += parts
    # Septa hide cut cells, and close the air spaces that would open onto the glass.
    cv2.polylines(materials, outlines, True, int(Material.COLLAGEN), SEAM_PX)
    return materials


def _grain(rng: np.random.Generator, height: int, width: int) -> NDArray[np.uint8]:
    """A mottle of shades, fine and coarse, since dye never takes evenly."""
    fine, coarse = (
        cv2.resize(
            rng.integers(SHADES, size=(height // size_px, width // size_px), dtype=np.uint8),
            (width, height),
        )
        for size_px in GRAIN_SIZES_PX
    )
    return np.asarray(cv2.addWeighted(fine, 0.6, coarse, 0.4, 0))
