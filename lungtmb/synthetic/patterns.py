"""Draws each of the nine classes, and from them a stained picture of a layout.

The tumour patterns differ only in architecture.
"""

from collections.abc import Callable

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from lungtmb.synthetic.layout import Layout, Points, along_outlines, grow
from lungtmb.synthetic.sketch import PX_PER_UM, SHADES, Material, Sketch, palette, to_pixels

EPITHELIUM_UM = 12.0

SEAM_PX = 3 * PX_PER_UM
GRAIN_SIZES_PX = (3, 24)


def paint(
    rng: np.random.Generator, layout: Layout, atypia: float, dyes: NDArray[np.float64]
) -> NDArray[np.uint8]:
    """The stained picture of a layout, as RGB at `PX_PER_UM`."""
    materials = _draw_regions(rng, layout, atypia)
    colour_indices = materials * np.uint8(SHADES) + _grain(rng, *materials.shape)
    rgb = cv2.applyColorMap(colour_indices, palette(dyes, atypia)[:, None])
    return np.asarray(cv2.GaussianBlur(rgb, (3, 3), 0))


def _acinar(sketch: Sketch) -> None:
    """Separate glands, each around one lumen, in fibrous stroma."""
    _stroma(sketch)
    glands = sketch.pebbles(width_um=46, gap_um=11, stretch=1.25)
    sketch.fill(Material.CYTOPLASM, glands)
    sketch.fill(Material.AIR, grow(grow(glands, -EPITHELIUM_UM - 4), 3.5))
    sketch.tumor_lining(glands, -5)


def _lepidic(sketch: Sketch) -> None:
    """Open alveoli whose thin walls carry a single layer of tumour cells."""
    sketch.flood(Material.COLLAGEN)
    alveoli = sketch.pebbles(width_um=56, gap_um=1.5, stretch=1.15)
    sketch.fill(Material.CYTOPLASM, alveoli)
    sketch.fill(Material.AIR, grow(alveoli, -5.5))
    hobnails, normals = along_outlines(grow(alveoli, -4.5), spacing_um=11)
    sketch.dabs(Material.CYTOPLASM, hobnails, 8, 9.5, normals)
    sketch.tumor_nuclei(hobnails, normals + np.pi / 2)


def _solid(sketch: Sketch) -> None:
    """Sheets of polygonal cells with no lumens."""
    sketch.flood(Material.MEMBRANE)
    cells = sketch.scatter(12.5, jitter=0.25)
    sketch.dabs(Material.CYTOPLASM, cells, 10.5, 12)
    sketch.tumor_nuclei(cells)


def _papillary(sketch: Sketch) -> None:
    """Fronds with a fibrovascular core, covered by tumour cells."""
    fronds = sketch.pebbles(width_um=44, gap_um=11, stretch=2.3)
    sketch.fill(Material.CYTOPLASM, fronds)
    sketch.fill(Material.STROMA, grow(fronds, -EPITHELIUM_UM))
    collagen, vessels = (sketch.scatter(spacing, on=Material.STROMA) for spacing in (8, 15))
    sketch.dabs(Material.COLLAGEN, collagen, 2, 7)
    sketch.dabs(Material.BLOOD, vessels, 4, 7)
    sketch.tumor_lining(fronds, -7)


def _micropapillary(sketch: Sketch) -> None:
    """Small tufts without cores, floating in air spaces."""
    centres = shapely.points(sketch.scatter(31, jitter=0.18))
    tufts = grow(centres, sketch.rng.uniform(4, 8.5, len(centres)))
    cells, _ = along_outlines(tufts, spacing_um=9)
    cells += sketch.rng.normal(0, 1.2, cells.shape)
    sketch.fill(Material.CYTOPLASM, tufts)
    sketch.dabs(Material.CYTOPLASM, cells, 11, 12)
    sketch.tumor_nuclei(cells)


def _cribriform(sketch: Sketch) -> None:
    """Large nests, pierced like a sieve by round lumens with no stroma between them."""
    _stroma(sketch)
    nests = sketch.pebbles(width_um=135, gap_um=8)
    sketch.fill(Material.CYTOPLASM, nests)
    lumens = sketch.scatter(29, jitter=0.17)
    lumens = lumens[shapely.contains_xy(shapely.multipolygons(grow(nests, -11)), *lumens.T)]
    sketch.dabs(Material.AIR, lumens, 20, 21)  # wider at first, to keep nuclei off the rim
    cells = sketch.scatter(10, jitter=0.2, on=Material.CYTOPLASM)
    sketch.dabs(Material.CYTOPLASM, lumens, 23, 25)
    sketch.tumor_nuclei(cells)
    sketch.dabs(Material.AIR, lumens, 14, 17)


def _necrosis(sketch: Sketch) -> None:
    """Crumbling eosinophilic debris, ghosts of cells and nuclear dust."""
    sketch.flood(Material.COLLAGEN)
    sketch.dabs(Material.STROMA, sketch.scatter(13), 5, 10)
    sketch.dabs(Material.DEBRIS, sketch.scatter(12), 7, 10)
    sketch.dabs(Material.AIR, sketch.scatter(24), 1.5, 7)
    sketch.dabs(Material.LYMPHOCYTE, sketch.scatter(12, jitter=1.5), 1.5, 2.2)


def _leukocytes(sketch: Sketch) -> None:
    """A crowd of small, round, dark cells."""
    sketch.flood(Material.STROMA)
    sketch.dabs(Material.MEMBRANE, sketch.scatter(14), 7, 9)
    sketch.dabs(Material.LYMPHOCYTE, sketch.scatter(6.8, jitter=0.3), 4.4, 4.8)


def _other(sketch: Sketch) -> None:
    """Stroma or normal alveoli."""
    (_stroma if sketch.rng.random() < 0.6 else _normal_alveoli)(sketch)


def _stroma(sketch: Sketch) -> None:
    """Wavy collagen with spindle-shaped fibroblast nuclei."""
    heading, phase = sketch.rng.uniform(0, 2 * np.pi, 2)

    def flow(points: Points) -> Points:
        return np.asarray(heading + 0.5 * np.sin(points.sum(axis=1) / 30 + phase))

    sketch.flood(Material.STROMA)
    fibres, fibroblasts = sketch.scatter(10), sketch.scatter(25)
    sketch.dabs(Material.COLLAGEN, fibres, 1.8, 22, flow(fibres))
    sketch.dabs(Material.BENIGN_NUCLEUS, fibroblasts, 2.2, 9, flow(fibroblasts))


def _normal_alveoli(sketch: Sketch) -> None:
    """Delicate walls with capillaries and a few flat nuclei."""
    sketch.flood(Material.COLLAGEN)
    alveoli = sketch.pebbles(width_um=36, gap_um=5, stretch=1.2)
    sketch.fill(Material.AIR, alveoli)
    sketch.dabs(Material.BLOOD, sketch.scatter(11, on=Material.COLLAGEN), 3, 4.5)
    nuclei, normals = along_outlines(grow(alveoli, 1), spacing_um=38)
    sketch.dabs(Material.BENIGN_NUCLEUS, nuclei, 2.6, 6, normals + np.pi / 2)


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


PATTERNS: dict[str, Callable[[Sketch], None]] = {
    "acinar": _acinar,
    "lepidic": _lepidic,
    "solid": _solid,
    "papillary": _papillary,
    "micropapillary": _micropapillary,
    "cribriform": _cribriform,
    "necrosis": _necrosis,
    "leukocytes": _leukocytes,
    "other": _other,
}
