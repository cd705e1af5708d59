"""Reads the XML of Aperio ImageScope."""

import re
from xml.etree.ElementTree import Element

import shapely

from lungtmb.slides.annotations.outlines import (
    Frame,
    Outlines,
    Region,
    ellipse,
    polygon,
    rectangle,
    xml_vertices,
)

SHAPE_OF_TYPE = {"1": "Rectangle", "2": "Ellipse", "3": "Line", "4": "Line"}  # arrow and ruler
PLACEHOLDER = re.compile(r"|null|description|layer ?\d+", re.IGNORECASE)


def read_aperio(root: Element) -> Outlines:
    outlines = Outlines(Frame.CANVAS)
    for layer in root.iterfind("Annotation"):
        layer_names = [layer.get("Name", ""), *_attributes(layer)]
        drawn = [
            (element, area)
            for element in layer.iterfind("Regions/Region")
            if (area := outlines.area_of(_shape(element)))
        ]
        holes = shapely.STRtree([area for element, area in drawn if _is_negative(element)])
        unused = set(range(len(holes)))
        for element, area in drawn:
            if _is_negative(element):
                continue
            # A region drawn inside a hole is an island, which that hole does not cut.
            cuts = set(holes.query(area, "intersects")) - set(holes.query(area, "within"))
            unused -= cuts
            if cuts:
                area = area.difference(shapely.union_all(holes.geometries[sorted(cuts)]))
            written = [*layer_names, *_attributes(element), element.get("Text", "")]
            names = [name for name in written if not PLACEHOLDER.fullmatch(name.strip())]
            if area.area > 0:
                outlines.regions.append(Region(names[0] if names else None, area, (*names[1:],)))
        outlines.skipped.update("negative regions that cut nothing" for _ in unused)
    return outlines


def _is_negative(region: Element) -> bool:
    return region.get("NegativeROA") == "1"


def _attributes(element: Element) -> list[str]:
    attributes = element.findall("Attributes/Attribute")
    return [attribute.get(key, "") for key in ("Value", "Name") for attribute in attributes]


def _shape(region: Element) -> shapely.Geometry:
    vertices = xml_vertices(region.iterfind("Vertices/*"))
    # Converters from QuPath name the shape in GeoShape, and number the classes in Type.
    shape = region.get("GeoShape") or SHAPE_OF_TYPE.get(region.get("Type", ""))
    if shape == "Points":
        return shapely.MultiPoint(vertices)
    if shape in {"Line", "Polyline"}:
        return polygon(vertices[:2])
    if shape == "Ellipse" and len(vertices) in {2, 4}:
        return ellipse(vertices)
    return rectangle(vertices) if shape == "Rectangle" else polygon(vertices)
