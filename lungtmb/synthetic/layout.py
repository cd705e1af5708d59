"""Where a slide's tissue lies and which class each part is, from random shapes in micrometres."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

Points = NDArray[np.float64]  # n x 2, as x and y
Shapes = NDArray[Any]  # of shapely geometries

REGION_WIDTH_UM = 180
MIN_REGIONS_ACROSS = 3  # small slides get small regions rather than few classes


@dataclass(frozen=True)
class Layout:
    """Regions that cover the tissue without overlap, in µm from the slide's top left corner."""

    size_um: Points
    regions: Shapes
    labels: list[str]


def scatter(
    rng: np.random.Generator, size_um: Points, spacing_um: float, jitter: float = 0.25
) -> Points:
    """A shaken honeycomb lattice, at a random angle, that overhangs a rectangle at the origin."""
    reach = int(np.hypot(*size_um) / spacing_um * 0.6) + 3
    rows, columns = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    lattice = np.column_stack([columns + rows % 2 / 2, rows * np.sqrt(0.75)]) + rng.random(2)
    lattice += rng.uniform(-jitter, jitter, lattice.shape)
    points = spacing_um * lattice @ _rotation(rng.uniform(0, np.pi))
    near: Points = points[(np.abs(points) < size_um / 2 + spacing_um).all(axis=1)]
    return near + size_um / 2


def pebbles(
    rng: np.random.Generator, size_um: Points, width_um: float, gap_um: float, stretch: float = 1
) -> Shapes:
    """Rounded shapes packed over a rectangle, `stretch` times as long as they are wide."""
    spacing_um = width_um + gap_um
    turn = _rotation(rng.uniform(0, np.pi))
    elongate = turn.T @ np.diag([stretch, 1]) @ turn
    centre = size_um / 2
    centres = (scatter(rng, size_um, spacing_um, jitter=0.3) - centre) @ elongate
    centres = centres[(np.abs(centres) < centre + spacing_um * stretch).all(axis=1)]
    frame = shapely.box(*(-centre - spacing_um / 2), *(centre + spacing_um / 2))
    squeeze = np.linalg.inv(elongate)
    stones = _territories(centres @ squeeze, shapely.transform(frame, lambda xy: xy @ squeeze))
    stones = shapely.transform(stones, lambda xy: xy @ elongate + centre)
    corner_um = 0.3 * width_um
    return grow(grow(stones, -gap_um / 2 - corner_um), corner_um)


def grow(shapes: Shapes, distance_um: float | Points) -> Shapes:
    """The shapes with outlines moved outwards, or inwards if negative. Some may vanish."""
    grown = shapely.get_parts(shapely.buffer(shapes, distance_um, quad_segs=3))
    return np.asarray(grown[~shapely.is_empty(grown)])


def along_outlines(shapes: Shapes, spacing_um: float) -> tuple[Points, Points]:
    """Evenly spaced points around every shape, and the angle of the normal at each."""
    outlines = shapely.get_exterior_ring(shapes)
    counts = np.maximum(np.round(shapely.length(outlines) / spacing_um), 1).astype(int)
    owners = np.repeat(np.arange(len(shapes)), counts)
    positions = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) / counts[owners]
    rings = outlines[owners]
    here, ahead = (
        shapely.get_coordinates(shapely.line_interpolate_point(rings, at, normalized=True))
        for at in (positions, positions + 0.01)
    )
    step_x, step_y = (ahead - here).T
    return here, np.arctan2(step_y, step_x) + np.pi / 2


def ripple(
    rng: np.random.Generator, shapes: Shapes, amplitude_um: float, wavelength_um: float
) -> Shapes:
    """The shapes, all bent by one smooth field, so that neighbours still fit together."""
    phases = rng.uniform(0, 2 * np.pi, (2, 2))
    turns = [_rotation(angle) for angle in rng.uniform(0, np.pi, 2)]

    def bend(points: Points) -> Points:
        # Each step is a shear, which cannot fold the plane.
        for phase, turn in zip(phases, turns, strict=True):
            x, y = (points @ turn).T
            x = x + amplitude_um * np.sin(2 * np.pi * y / wavelength_um + phase[0])
            y = y + amplitude_um * np.sin(2 * np.pi * x / wavelength_um + phase[1])
            points = np.column_stack([x, y]) @ turn.T
        return points

    return np.asarray(shapely.transform(shapely.segmentize(shapes, wavelength_um / 16), bend))


def plan_layout(rng: np.random.Generator, slide_um: int, shares: dict[str, float]) -> Layout:
    """A random slide about `slide_um` wide, whose classes take these shares of its tissue."""
    aspect = rng.uniform(1.04, 1.2) ** rng.choice([-1, 1])
    size_um = slide_um * rng.uniform(0.92, 1.08) * np.array([aspect, 1 / aspect])
    outline = _tissue_outline(rng, size_um)
    width_um = min(REGION_WIDTH_UM, np.sqrt(outline.area) / MIN_REGIONS_ACROSS)
    centres = scatter(rng, size_um, width_um)
    # Centres outside the tissue would leave slivers along its edge.
    centres = rng.permutation(centres[shapely.contains_xy(outline, *centres.T)])
    regions = ripple(rng, _territories(centres, outline), 0.04 * width_um, 0.9 * width_um)
    return Layout(size_um, regions, _deal_labels(shapely.area(regions), shares))


def _rotation(radians: float) -> Points:
    """The matrix that turns rows of x and y by this angle."""
    return np.array([[np.cos(radians), np.sin(radians)], [-np.sin(radians), np.cos(radians)]])


def _territories(centres: Points, within: shapely.Polygon) -> Shapes:
    """For each centre in turn, the part of `within` that is nearest to it."""
    diagram = shapely.voronoi_polygons(shapely.multipoints(centres), extend_to=within, ordered=True)
    return np.asarray(shapely.intersection(shapely.get_parts(diagram), within))


def _tissue_outline(rng: np.random.Generator, size_um: Points) -> shapely.Polygon:
    """A lumpy rounded rectangle over about 70% of the slide."""
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    lumps = sum(np.sin(count * angles + rng.uniform(0, 2 * np.pi)) for count in (2, 3, 5))
    radii = (0.435 + 0.01 * lumps) / np.linalg.norm(directions, ord=4, axis=1)
    return shapely.Polygon(size_um * (0.5 + radii[:, None] * directions))


def _deal_labels(areas: Points, shares: dict[str, float]) -> list[str]:
    """Lays regions and shares end to end; a region takes the class at its midpoint."""
    midpoints = (areas.cumsum() - areas / 2) / areas.sum()
    names = list(shares)
    return [names[index] for index in np.searchsorted(np.cumsum([*shares.values()]), midpoints)]
