"""A rectangle of tissue being drawn: micrometres in, a raster of materials out."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from lungtmb.synthetic.shapes import Points, Shapes, along_outlines, grow, pebbles, scatter
from lungtmb.synthetic.stain import Material

PX_PER_UM = 2


def to_pixels(points_um: Points) -> NDArray[np.int32]:
    return np.floor(points_um * PX_PER_UM).astype(np.int32)


class Sketch:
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
        scale = self.rng.uniform(0.92, 1.08)
        return pebbles(self.rng, self.size_um, width_um * scale, gap_um, stretch)

    def flood(self, material: Material) -> None:
        self.materials[:] = material

    def fill(self, material: Material, shapes: Shapes) -> None:
        """The shapes must not overlap: OpenCV would leave the overlap unfilled."""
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
        """Round-ended strokes of about this size, pointing anywhere unless `angles` says."""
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
        width_um = 4.3 + 3.7 * self.atypia
        self.dabs(Material.TUMOR_NUCLEUS, centres, width_um, 1.3 * width_um, angles)
        nucleoli = centres + self.rng.normal(0, width_um / 8, centres.shape)
        self.dabs(Material.CHROMATIN, nucleoli, 0.3 * width_um, 0.45 * width_um)

    def tumor_lining(self, shapes: Shapes, offset_um: float) -> None:
        """A row of upright nuclei `offset_um` outside each outline, or inside if negative."""
        centres, normals = along_outlines(grow(shapes, offset_um), spacing_um=9.5)
        self.tumor_nuclei(centres + self.rng.normal(0, 0.7, centres.shape), normals)
