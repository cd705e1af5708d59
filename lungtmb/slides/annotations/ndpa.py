"""Reads the XML of Hamamatsu's NDP.view, and finds where its outlines lie on the slide."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from lungtmb.errors import InputError
from lungtmb.slides.annotations.outlines import Frame, Outlines, Region, Vertices, ellipse, polygon
from lungtmb.slides.reading.opening import open_file
from lungtmb.slides.reading.reader import Slide

# Only on a field this small would outlines that are placed wrongly all but surely miss it.
LARGEST_UNPLACED_UM = 2000


def read_ndpa(root: Element) -> Outlines:
    outlines = Outlines(Frame.GLASS)
    if len(root) and root.find("ndpviewstate") is None:
        raise ValueError(f"it holds <{root[0].tag}>, which NDP.view does not write")
    for view in root.iterfind("ndpviewstate"):
        if (unit := view.findtext("coordformat", "nanometers")) != "nanometers":
            raise ValueError(f"its coordinates are in {unit!r}, not nanometres")
        title, details = (view.findtext(tag, "").strip() for tag in ("title", "details"))
        for annotation in view.iterfind("annotation"):  # a saved view has none
            if area := outlines.area_of(_shape(annotation)):
                outlines.regions.append(Region(title or None, area, (details,)))
    return outlines


def glass_frame(slide: Slide) -> tuple[Vertices, Vertices]:
    """Where the slide's corner lies on the glass, and the size of its pixels, as x and y in nm."""
    with open_file(slide.path) as file:
        stated = dict(file.properties)
    center = [stated.get(f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY"]
    if None in center and max(slide.width, slide.height) > LARGEST_UNPLACED_UM:
        raise InputError(
            f"{slide.path.name} does not say where on the glass it was scanned, which NDP.view's "
            "outlines need; give the scanner's own NDPI file as the slide"
        )
    # NDP.view went by the file's own scale, even if that is wrong.
    pixel_nm = np.array([1000 * float(stated.get(f"openslide.mpp-{a}", slide.mpp)) for a in "xy"])
    center_nm = np.array([float(each or 0) for each in center])
    return center_nm - pixel_nm * (slide.file_width, slide.file_height) / 2, pixel_nm


def _shape(annotation: Element) -> shapely.Geometry:
    points = _vertices(annotation.iterfind("pointlist/point"))
    match annotation.get("type"):
        case "freehand" if annotation.findtext("closed", "1").strip() != "0":  # and rectangles
            return polygon(points)
        case "circle":
            center, radius = _vertices([annotation])[0], _number(annotation, "radius")
            return ellipse(np.array([center - radius, center + radius]))
        case "pin":
            return polygon(_vertices([annotation]))
    return shapely.LineString()  # an open line, a ruler or an arrow


def _vertices(points: Iterable[Element]) -> Vertices:
    return np.array([[_number(point, axis) for axis in "xy"] for point in points]).reshape(-1, 2)


def _number(element: Element, tag: str) -> float:
    if (text := element.findtext(tag)) is None:
        raise KeyError(tag)
    return float(text)
