import json

import numpy as np
import pytest
import shapely
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.pipeline.files import file_md5
from lungtmb.slides import read_annotations
from lungtmb.slides.labels import AnnotationFile, label_cells, unanimous, uncontested
from lungtmb.slides.reader import SlideFile
from lungtmb.slides.settings import ClassSettings

CLASSES = ClassSettings(
    names=["acinar", "solid", "leukocytes"],
    tumor=["acinar", "solid"],
    aliases={"TILs": "leukocytes"},
    colors={"solid": "#004080"},
)
CELL = 16  # in the pixels of a 20x file


def feature(label, geometry):
    properties = {"classification": {"name": label}}
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def cells(left, top, right, bottom):
    return shapely.box(left * CELL, top * CELL, right * CELL, bottom * CELL)


@pytest.fixture
def labels_of(tmp_path, write_svs, pink_noise):
    slide = write_svs(tmp_path / "a.svs", pink_noise(10 * CELL, 20 * CELL), 0.5)

    def read(*features, image=None):
        path = tmp_path / ("a.geojson" if image is None else "a.png")
        if image is None:
            path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        else:
            Image.fromarray(image).save(path)
        return label_cells(SlideFile(slide, "", 0.5), AnnotationFile(path, file_md5(path)), CLASSES)

    return read


def test_a_nested_region_wins_and_other_overlaps_are_unlabelled(labels_of):
    expected = np.full((10, 20), -1)
    expected[1:9, 1:12] = 0
    expected[3:5, 3:6] = 2
    expected[2:6, 12:18] = 1
    expected[2:6, 10:12] = -1
    labels = labels_of(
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
