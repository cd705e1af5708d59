"""What the readers of every outline format produce."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

Vertices = NDArray[np.float64]  # rows of x and y

MAX_COORDINATE = 1e8  # pixels or nanometres
ELLIPSE_VERTICES = 128


class Frame(Enum):
    """What coordinates count, and from where."""

    SCANNED_AREA = auto()  # pixels of the finest level, from the corner of OpenSlide's bounds
    CANVAS = auto()  # those pixels, from the corner of the whole scan
    GLASS = auto()  # nanometres from the centre of the glass


@dataclass(frozen=True)
class Region:
    """An area in its file's coordinates, with its class as written."""

    label: str | None
    geometry: shapely.Geometry
    notes: tuple[str, ...] = ()  # free text, which counts only where it names a class


@dataclass
class Outlines:
    """The areas of one file, and how many objects of each other kind it holds."""

    frame: Frame
    regions: list[Region] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)

    def area_of(self, drawn: shapely.Geometry) -> shapely.Geometry | None:
        """What `drawn` encloses, as valid polygons. If nothing, it is counted as skipped."""
        _check_range(shapely.get_coordinates(drawn))
        if not drawn.is_valid or drawn.geom_type == "GeometryCollection":
            parts = shapely.get_parts(drawn)
            # Unlike buffer(0), make_valid keeps both halves of an outline that crosses itself.
            parts = shapely.make_valid(parts, method="structure", keep_collapsed=False)
            drawn = shapely.union_all(parts[shapely.area(parts) > 0])
        if drawn.area > 0:
            return drawn
        is_point = not drawn.is_empty and shapely.get_dimensions(drawn) == 0
        self.skipped["points" if is_point else "lines"] += 1
        return None


def xml_vertices(elements: Iterable[Any]) -> Vertices:
    """The `X` and `Y` of each element. Viewers write decimal commas in some locales."""
    pairs = [[float(each.attrib[axis].replace(",", ".")) for axis in "XY"] for each in elements]
    vertices = np.array(pairs).reshape(-1, 2)
    _check_range(vertices)
    return vertices


def polygon(vertices: Vertices) -> shapely.Geometry:
    """The closed outline, or the point or line that too few vertices make."""
    if len(vertices) == 1:
        return shapely.Point(vertices)
    return shapely.Polygon(vertices) if len(vertices) > 2 else shapely.LineString(vertices)


def rectangle(vertices: Vertices) -> shapely.Geometry:
    """Given by two opposite corners, or traced."""
    return shapely.box(*vertices.flat) if len(vertices) == 2 else polygon(vertices)


def ellipse(vertices: Vertices) -> shapely.Geometry:
    """The one that fills the vertices' bounding box."""
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTICES, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return polygon((low + high) / 2 + circle * (high - low) / 2)


def _check_range(vertices: Vertices) -> None:
    if not (np.abs(vertices) <= MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a position on any slide")
