import json

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.pipeline.files import file_md5
from lungtmb.slides import read_annotations
from lungtmb.slides.annotations import label_images
from lungtmb.slides.annotations.labels import (
    AnnotationFile,
    label_patches,
    read_labels,
    unanimous,
    uncontested,
)
from lungtmb.slides.annotations.outlines import combine_files, paint_outlines
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.slides.settings import ClassSettings

CLASSES = ClassSettings(
    names=["acinar", "solid", "leukocytes"],
    tumor=["acinar", "solid"],
    aliases={"TILs": "leukocytes", "ink": None},
    colors={"solid": "#004080", "acinar": 2},
)
CELL = 16  # in the pixels of a 20x file


def feature(label, geometry):
    properties = {"classification": {"name": label}}
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def cells(left, top, right, bottom):
    return shapely.box(left * CELL, top * CELL, right * CELL, bottom * CELL)


@pytest.fixture
def slide(tmp_path, write_svs, pink_noise):
    return write_svs(tmp_path / "a.svs", pink_noise(10 * CELL, 20 * CELL), 0.5)


@pytest.fixture
def labels_of(tmp_path, slide):
    def read(*features, image=None):
        path = tmp_path / ("a.geojson" if image is None else "a.png")
        if image is None:
            path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        else:
            Image.fromarray(image).save(path)
        return label_patches(
            SlideFile(slide, "", 0.5), AnnotationFile(path, file_md5(path)), CLASSES
        )

    return read


def test_a_nested_region_wins_and_other_overlaps_are_unlabelled(labels_of):
    expected = np.full((10, 20), -1)
    expected[1:9, 1:12] = 0
    expected[3:5, 3:6] = 2
    expected[2:6, 12:18] = 1
    expected[2:6, 10:12] = -1
    expected[7, 2] = -1
    labels = labels_of(
        feature("ink", cells(2, 7, 3, 8)),
        feature("ink", cells(0, 0, 20, 10)),
        feature("tils", cells(3, 3, 6, 5)),
        feature("Acinar ", cells(1, 1, 12, 9)),
        feature("SOLID", cells(10, 2, 18, 6)),
    )
    assert (labels == expected).all()


def test_a_bow_tie_keeps_both_halves(tmp_path):
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps([feature("solid", bow_tie), feature("x", shapely.Point(1, 1))]))
    assert [(r.label, r.geometry.area) for r in read_annotations(path)] == [("solid", 50)]


@pytest.mark.parametrize(
    ("outline", "message"),
    [
        (feature("Fibrosis", cells(1, 1, 4, 4)), "unknown classes 'Fibrosis'"),
        (feature("solid", cells(10, 10, 40, 20)), "outside a.svs"),
        ({"geometry": {"type": "Polygon"}}, "not readable as GeoJSON"),
    ],
)
def test_wrong_outlines_are_refused(labels_of, outline, message):
    with pytest.raises(InputError, match=message):
        labels_of(outline)


def test_a_label_image_takes_its_scale_from_the_slide(labels_of):
    image = np.full((40, 80, 3), 255, np.uint8)
    image[8:20, 40:] = (0, 64, 128)
    expected = np.full((10, 20), -1)
    expected[2:5, 10:] = 1
    assert (labels_of(image=image) == expected).all()
    with pytest.raises(InputError, match="aspect ratio"):
        labels_of(image=image[:, :60])


def test_testing_needs_every_rater_but_training_only_no_dispute():
    raters = np.array([[0, 1, 1, -1, -1], [0, 1, -1, -1, 2], [0, 2, 1, -1, 0]], np.int8)
    assert unanimous(raters).tolist() == [0, -1, -1, -1, -1]
    assert uncontested(raters).tolist() == [0, -1, 1, -1, -1]


def test_only_xml_is_shifted_by_the_bounds(slide):
    opened = Slide(slide)
    opened.origin = (100 * CELL, 50 * CELL)
    geojson, xml = slide.with_suffix(".geojson"), slide.with_suffix(".xml")
    geojson.write_text(json.dumps(feature("solid", cells(1, 2, 4, 6))))
    corners = "".join(f'<Vertex X="{x * CELL}" Y="{y * CELL}"/>' for x, y in [(101, 52), (104, 56)])
    xml.write_text(
        '<Annotations><Annotation Name="solid"><Regions><Region Type="1">'
        f"<Vertices>{corners}</Vertices></Region></Regions></Annotation></Annotations>"
    )
    for path in (geojson, xml):
        assert np.argwhere(read_labels(path, opened, CLASSES).labels == 1)[[0, -1]].tolist() == [
            [2, 1],
            [5, 3],
        ]


@pytest.mark.parametrize(
    ("name", "mode", "value"),
    [
        *(("a.png", mode, 2) for mode in ("L", "P", "I;16", "RGB")),
        *(("a.tif", mode, 2) for mode in ("L", "P", "I", "RGB")),
        *(("a_Acinar.png", mode, 255) for mode in ("1", "P", "RGB", "RGBA")),
        ("a_acinar.TIFF", "1", 255),
        ("a_acinar.png", "L", 1),
    ],
)
def test_index_images_and_masks_in_any_mode(slide, name, mode, value):
    marked = np.arange(200).reshape(10, 20) % 7 == 0
    image = Image.fromarray(np.kron(marked, np.full((3, 3), value, np.uint8))).convert(mode)
    image.save(slide.with_name(name))
    assert (read_labels(slide.with_name(name), Slide(slide), CLASSES).labels == marked - 1).all()


def test_a_pyramid_is_read_at_a_level_within_the_limit(slide, monkeypatch):
    monkeypatch.setattr(label_images, "MAX_IMAGE_PIXELS", 1000)
    with tifffile.TiffWriter(path := slide.with_suffix(".tif")) as file:
        file.write(np.full((80, 160), 2, np.uint8), subifds=1)
        file.write(np.full((20, 40), 2, np.uint8), subfiletype=1)
    assert (read_labels(path, Slide(slide), CLASSES).labels == 0).all()


@pytest.mark.parametrize(
    ("name", "pixels", "kept_bytes", "message"),
    [
        ("a.png", np.zeros((40, 80)), None, "over the limit"),
        ("a.png", np.zeros((10, 20)), 45, "not a readable image"),
        ("a.tif", np.zeros((10, 20)), 150, "not a readable image"),
        ("a_solid.png", np.arange(200).reshape(10, 20) % 4, None, "not white on black"),
    ],
)
def test_wrong_images_are_refused(slide, monkeypatch, name, pixels, kept_bytes, message):
    monkeypatch.setattr(label_images, "MAX_IMAGE_PIXELS", 1000)
    Image.fromarray(pixels.astype(np.uint8)).save(path := slide.with_name(name))
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_labels(path, Slide(slide), CLASSES)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_filling_agrees_with_testing_each_centre(seed):
    drawn = shapely.Polygon(np.random.default_rng(seed).uniform(-5, 30, (9, 2)))
    area = shapely.make_valid(drawn, method="structure") - shapely.Point(12, 9).buffer(3)
    inside = shapely.intersects_xy(area, np.arange(25) + 0.5, np.arange(20)[:, None] + 0.5)
    assert (paint_outlines([area], [0], (20, 25)) == inside - 1).all()


def test_separate_files_overlap_as_outlines_in_one_do():
    areas = [
        shapely.box(*box) for box in [(1, 1, 12, 9), (3, 3, 6, 5), (10, 2, 18, 6), (4, 3, 5, 4)]
    ]
    indices = [0, 1, 2, 0]
    files = [paint_outlines([a], [i], (10, 20)) for a, i in zip(areas, indices, strict=True)]
    assert (combine_files(files) == paint_outlines(areas, indices, (10, 20))).all()
