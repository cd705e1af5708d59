"""Reads the XML of ASAP."""

from xml.etree.ElementTree import Element

import numpy as np
import shapely
from scipy.interpolate import CubicHermiteSpline

from lungtmb.slides.annotations.outlines import (
    Frame,
    Outlines,
    Region,
    Vertices,
    polygon,
    rectangle,
    xml_vertices,
)

SPLINE_STEPS = 8  # between two control points


def read_asap(root: Element) -> Outlines:
    outlines = Outlines(Frame.CANVAS)
    for annotation in root.iterfind("Annotations/Annotation"):
        if area := outlines.area_of(_shape(annotation)):
            group = annotation.get("PartOfGroup", "")
            if group in {"", "None"}:
                outlines.regions.append(Region(None, area, (annotation.get("Name", ""),)))
            else:
                outlines.regions.append(Region(group, area))
    return outlines


def _shape(annotation: Element) -> shapely.Geometry:
    coordinates = annotation.iterfind("Coordinates/Coordinate")
    vertices = xml_vertices(sorted(coordinates, key=lambda each: int(each.get("Order", 0))))
    match annotation.get("Type"):
        case "Dot" | "PointSet":
            return shapely.MultiPoint(vertices)
        case "Measurement":
            return polygon(vertices[:2])
        case "Rectangle":
            return rectangle(vertices)
        case "Spline":
            return polygon(_spline(vertices))
    return polygon(vertices)


def _spline(controls: Vertices) -> Vertices:
    """The closed centripetal Catmull-Rom curve, which ASAP draws through the control points."""
    distinct = controls[np.hypot(*(controls - np.roll(controls, 1, axis=0)).T) > 1e-6]
    if len(distinct) < 3:
        return controls
    points = np.concatenate([distinct[-1:], distinct, distinct[:2]])
    chords = np.diff(points, axis=0)
    knots = np.cumsum([0, *np.sqrt(np.hypot(*chords.T))])
    # On uneven knots, NumPy's central differences are Catmull-Rom's tangents.
    curve = CubicHermiteSpline(knots, points, np.gradient(points, knots, axis=0))
    steps = np.linspace(knots[1:-2], knots[2:-1], SPLINE_STEPS, endpoint=False, axis=1)
    return np.asarray(curve(steps.ravel()))
