import json
import math

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from lungtmb.errors import InputError
from lungtmb.slides import read_annotations
from lungtmb.slides.annotations import files as annotations
from lungtmb.slides.annotations.files import classify, read_outlines
from lungtmb.slides.settings import ClassSettings

CLASSES = ClassSettings(
    names=["acinar", "solid"], tumor=["solid"], aliases={"ink": None}, colors={}
)
SQUARE = [(0, 0), (10, 0), (10, 10), (0, 10)]
quickly = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def feature(points=SQUARE, kind="Polygon", **properties):
    coordinates = {"Polygon": [[*points, points[0]]], "Point": points[0]}.get(kind, points)
    return {"geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def region(points=SQUARE, marks='Type="0"', inside=""):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
    return f"<Region {marks}>{inside}<Vertices>{vertices}</Vertices></Region>"


def layer(*regions, name="", inside=""):
    return f'<Annotation Name="{name}">{inside}<Regions>{"".join(regions)}</Regions></Annotation>'


def aperio(*layers):
    return f"<Annotations>{''.join(layers)}</Annotations>"


def asap(points=SQUARE, kind="Polygon", group="solid"):
    tags = [f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(points)]
    return (
        f'<ASAP_Annotations><Annotations><Annotation Type="{kind}" PartOfGroup="{group}">'
        f"<Coordinates>{''.join(tags[::2] + tags[1::2])}</Coordinates>"
        "</Annotation></Annotations></ASAP_Annotations>"
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlines")

    def save(content, encoding="utf-8"):
        is_xml = isinstance(content, str)
        path = folder / ("a.xml" if is_xml else "a.geojson")
        path.write_text(content if is_xml else json.dumps(content), encoding)
        return path

    return save


def areas(path):
    return [each.geometry.area for each in read_annotations(path)]


@pytest.mark.parametrize(
    "content",
    [
        {"features": [feature()]},
        [feature()],
        feature(),
        feature()["geometry"],
        {"geometry": None, "properties": {"childObjects": [feature()]}},
        {
            "type": "GeometryCollection",
            "geometries": [feature(kind=k)["geometry"] for k in ("Point", "Polygon")],
        },
    ],
)
def test_geojson_comes_in_any_wrapping(saved, content):
    assert areas(saved(content, "utf-8-sig")) == [100]


def test_what_labels_nothing_is_counted(saved):
    path = saved(
        [
            feature(kind="Point"),
            feature(kind="LineString"),
            feature(objectType="cell", classification={"name": "Positive"}),
            feature() | {"id": "PathTileObject"},
            feature(name="look here"),
            feature(classification={"names": ["Ink"]}),
            feature(name="Solid"),
        ]
    )
    assert classify(read_outlines(path), CLASSES).indices == [-1, 1]
    assert classify(read_outlines(path), CLASSES).skipped == {
        "points": 1,
        "lines": 1,
        "detections": 2,
        "outlines without a class": 1,
        "ignored outlines": 1,
    }


def test_an_imagescope_class_is_wherever_it_was_written(saved):
    attribute = '<Attributes><Attribute Name="{}" Value="{}"/></Attributes>'.format
    content = aperio(
        layer(region(marks='Text="5 µm deep"'), region(marks='Text="ink"'), name="Solid"),
        layer(region(), inside=attribute("acinar", "")),
        layer(region(inside=attribute("Description", "solid")), region(), name="Layer 3"),
        layer(region(marks='Text="Acinar"'), name="first reading"),
        layer(region(marks='Text="acinar"'), name="solid"),
    )
    found = classify(read_outlines(saved(content, "cp1252")), CLASSES)
    assert found.indices == [1, -1, 0, 1, 0]
    assert found.faults == ["an outline is named both 'solid' and 'acinar'; keep one"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (aperio(layer(region(SQUARE[::2], 'Type="1"'))), [100]),
        (aperio(layer(region(SQUARE[::2], 'Type="2"'))), [25 * math.pi]),
        (aperio(layer(region(SQUARE, 'Type="2" GeoShape="Rectangle"'))), [100]),
        (aperio(layer(region(SQUARE[::2], 'Type="4"'))), []),
        (asap([(0, 0), ("10,5", 0), ("10,5", 10), (0, 10)], "Rectangle"), [105]),
        (asap(kind="PointSet"), []),
        (asap(SQUARE[:2], "Measurement"), []),
        (asap([*SQUARE, SQUARE[0]], "Spline"), [136]),
    ],
)
def test_shapes(saved, content, expected):
    assert areas(saved(content)) == pytest.approx(expected, rel=0.005)


def test_a_negative_region_cuts_its_own_layer_but_spares_islands(saved):
    hole, island = (
        region(np.array(SQUARE) * s + 1, m) for s, m in [(0.5, 'NegativeROA="1"'), (0.2, "")]
    )
    path = saved(aperio(layer(hole, region(), island), layer(region()), layer(hole)))
    assert areas(path) == [75, 4, 100]
    assert read_outlines(path).skipped == {"negative regions that cut nothing": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY e "solid">]>' + aperio(layer(name="&e;")), "entities are refused"),
        ("<svg/>", "root element is <svg>"),
        (asap()[:-9], "not readable as ImageScope or ASAP XML"),
        (asap([("nan", 0), *SQUARE]), "not a position"),
        (feature([(0, 0), (math.nan, 1), (1, 0)]), "not a position"),
        ({"width": 3}, "neither a feature nor a geometry"),
    ],
)
def test_a_bad_file_is_refused_by_name(saved, content, message):
    with pytest.raises(InputError, match=rf"^a\.\w+: .*{message}"):
        read_annotations(saved(content))


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_VERTICES", "MAX_OUTLINES"])
@pytest.mark.parametrize("content", [[feature()] * 3, aperio(layer(region() * 3))], ids=type)
def test_limits(saved, monkeypatch, limit, content):
    monkeypatch.setattr(annotations, limit, 2)
    with pytest.raises(InputError, match=f"over the limit of 2 {limit.split('_')[-1].lower()}"):
        read_annotations(saved(content))


@quickly
@given(st.lists(st.tuples(*[st.integers(0, 50)] * 2), min_size=3, max_size=9))
def test_every_format_gives_the_same_valid_area(saved, points):
    formats = feature(points), aperio(layer(region(points))), asap(points)
    first, *others = ([each.geometry for each in read_annotations(saved(f))] for f in formats)
    assert shapely.is_valid(first).all()
    assert all(len(o) == len(first) and shapely.equals(first, o).all() for o in others)


@quickly
@given(
    st.sampled_from([json.dumps([feature()]), aperio(layer(region())), asap(kind="Spline")]),
    st.integers(0, 300),
    st.integers(0, 6),
    st.sampled_from(["", "null", "[]", "{}", '"', "1e999", "-", "<a/>", "7", "\0"]),
)
def test_a_damaged_file_is_read_or_refused(saved, text, at, length, insert):
    path = saved(text if text.startswith("<") else [])
    at %= len(text)
    path.write_text(text[:at] + insert + text[at + length :])
    try:
        assert all(area > 0 for area in areas(path))
    except InputError as error:
        assert str(error).startswith(path.name)
