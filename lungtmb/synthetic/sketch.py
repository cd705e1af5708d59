"""A rectangle of tissue being drawn, and the colours that haematoxylin and eosin give it."""

from enum import IntEnum

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from lungtmb.synthetic.layout import Points, Shapes, along_outlines, grow, pebbles, scatter
from lungtmb.synthetic.settings import random_stream

SHADES = 16  # of each material, so that a material and its shade fit in one byte
GLASS_LEVEL = 244
# Optical density in red, green and blue for a unit of haematoxylin, and of eosin.
DYE_DENSITIES = np.array([[0.68, 0.86, 0.36], [0.09, 0.80, 0.33]])
SITE_SPREAD = 0.16
SLIDE_SPREAD = 0.04

PX_PER_UM = 2


class Material(IntEnum):
    """What a pixel of a sketch is made of, which decides how it stains."""

    AIR = 0
    STROMA = 1
    COLLAGEN = 2
    BLOOD = 3
    DEBRIS = 4
    CYTOPLASM = 5
    MEMBRANE = 6
    TUMOR_NUCLEUS = 7
    CHROMATIN = 8
    BENIGN_NUCLEUS = 9
    LYMPHOCYTE = 10


class Sketch:
    """A rectangle of tissue, with a `Material` for each pixel. Lengths are in microns."""

    def __init__(self, rng: np.random.Generator, size_px: NDArray[np.int32], atypia: float):
        self.rng = rng
        self.size_um = size_px / PX_PER_UM
        self.atypia = atypia
        self.materials = np.full(size_px[::-1], Material.AIR, np.uint8)

    def scatter(self, spacing_um: float, jitter: float = 0.5, on: Material | None = None) -> Points:
        """Points all over the sketch, or only where `on` has been drawn."""
        points = scatter(self.rng, self.size_um, spacing_um, jitter)
        if on is None:
            return points
        x, y = np.clip(to_pixels(points), 0, to_pixels(self.size_um) - 1).T
        return np.asarray(points[self.materials[y, x] == on])

    def pebbles(self, width_um: float, gap_um: float, stretch: float = 1) -> Shapes:
        """Rounded shapes of about this width, packed over the sketch."""
        scale = self.rng.uniform(0.92, 1.08)
        return pebbles(self.rng, self.size_um, width_um * scale, gap_um, stretch)

    def flood(self, material: Material) -> None:
        """Fills the whole sketch with one material."""
        self.materials[:] = material

    def fill(self, material: Material, shapes: Shapes) -> None:
        """Fills shapes, which must not overlap: OpenCV would leave the overlap unfilled."""
        points, owners = shapely.get_coordinates(shapes, return_index=True)
        if len(points):
            outlines = np.split(to_pixels(points), np.flatnonzero(np.diff(owners)) + 1)
            cv2.fillPoly(self.materials, outlines, int(material))

    def dabs(
        self,
        material: Material,
        centres: Points,
        width_um: float,
        length_um: float,
        angles: Points | None = None,
    ) -> None:
        """Draws round-ended strokes of about this size, pointing anywhere unless `angles` says."""
        count = len(centres)
        if angles is None:
            angles = self.rng.uniform(0, np.pi, count)
        reach_um = (length_um - width_um) / 2 * self.rng.uniform(0.4, 1.6, (count, 1))
        offsets = reach_um * np.column_stack([np.cos(angles), np.sin(angles)])
        strokes = to_pixels(np.stack([centres - offsets, centres + offsets], axis=1))
        # OpenCV draws whole radii only; rounding at random keeps the mean width continuous.
        radii_px = ((width_um * PX_PER_UM - 1) / 2 + self.rng.random(count)).astype(int)
        for radius_px in np.unique(radii_px):
            batch = list(strokes[radii_px == radius_px])
            cv2.polylines(self.materials, batch, False, int(material), max(2 * radius_px, 1))

    def tumor_nuclei(self, centres: Points, angles: Points | None = None) -> None:
        """Draws a nucleus with its nucleolus at each centre, larger with more atypia."""
        width_um = 4.3 + 3.7 * self.atypia
        self.dabs(Material.TUMOR_NUCLEUS, centres, width_um, 1.3 * width_um, angles)
        nucleoli = centres + self.rng.normal(0, width_um / 8, centres.shape)
        self.dabs(Material.CHROMATIN, nucleoli, 0.3 * width_um, 0.45 * width_um)

    def tumor_lining(self, shapes: Shapes, offset_um: float) -> None:
        """Draws a row of upright nuclei `offset_um` outside each outline, or inside if negative."""
        centres, normals = along_outlines(grow(shapes, offset_um), spacing_um=9.5)
        self.tumor_nuclei(centres + self.rng.normal(0, 0.7, centres.shape), normals)


def slide_dyes(seed: int, site: str, slide_id: str) -> NDArray[np.float64]:
    """`DYE_DENSITIES` as one laboratory stained one slide."""
    dyes = DYE_DENSITIES
    for name, spread in ((site, SITE_SPREAD), (slide_id, SLIDE_SPREAD)):
        rng = random_stream(seed, name, "stain")
        strength, hue = rng.uniform(-spread, spread, (2, 1)), rng.uniform(-spread, spread, (2, 3))
        dyes = dyes * np.exp(strength + hue / 2)
    return dyes


def palette(dyes: NDArray[np.float64], atypia: float) -> NDArray[np.uint8]:
    """256 RGB colours, indexed by `material * SHADES + shade`."""
    uptake = {  # of haematoxylin and of eosin
        Material.STROMA: (0.04, 0.36),
        Material.COLLAGEN: (0.05, 0.68),
        Material.BLOOD: (0.10, 1.70),
        Material.DEBRIS: (0.10, 0.85),
        Material.CYTOPLASM: (0.20, 0.42),
        Material.MEMBRANE: (0.26, 0.56),
        Material.TUMOR_NUCLEUS: (0.9 + 0.65 * atypia, 0.25),
        Material.CHROMATIN: (1.4 + 0.8 * atypia, 0.35),
        Material.BENIGN_NUCLEUS: (1.25, 0.25),
        Material.LYMPHOCYTE: (1.95, 0.10),
    }
    densities = np.zeros((256 // SHADES, SHADES, 3))
    for material, amounts in uptake.items():
        densities[material] = np.outer(np.linspace(0.65, 1.35, SHADES), amounts @ dyes)
    return np.asarray(GLASS_LEVEL * np.exp(-densities), np.uint8).reshape(256, 3)


def to_pixels(points_um: Points) -> NDArray[np.int32]:
    """The whole pixels of a sketch in which points in microns lie."""
    return np.floor(points_um * PX_PER_UM).astype(np.int32)
