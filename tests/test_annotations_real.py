import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from PIL import Image

from lungtmb.slides.annotations.files import read_outlines
from lungtmb.slides.annotations.labels import read_labels


@pytest.mark.parametrize(
    ("name", "count", "labels", "skipped"),
    [
        ("qupath/bare_geometry.geojson", 1, {None}, {}),
        ("qupath/collection.geojson", 3, {None}, {}),
        ("qupath/ellipse.json", 1, {None}, {}),
        ("qupath/holes.geojson", 1, {None}, {}),
        ("qupath/line.json", 0, set(), {"lines": 1}),
        ("qupath/list_with_classes.json", 4, {"Cell", "Nucleus"}, {}),
        ("aperio/class_in_attribute.xml", 4, {"CaP", None}, {}),
        ("aperio/class_in_layer.xml", 14, {"BALT hyperplasia", "airspace enlargment"}, {}),
        ("aperio/class_in_text.xml", 3, {"Necrosis", "Fold", None}, {"points": 1}),
        (
            "aperio/every_region_type.xml",
            7,
            {"Region", "malignant", "normal", "fat", "lymph", "ink", None},
            {"points": 1},
        ),
        ("asap/dot.xml", 0, set(), {"points": 1}),
        ("asap/splines.xml", 4, {"malignant", "benign"}, {}),
        ("asap/tumor_085.xml", 50, {"metastasis"}, {}),
    ],
)
def test_real_files(real_data, name, count, labels, skipped):
    found = read_outlines(real_data / "annotations" / name)
    assert len(found.regions) == count
    assert ({each.label for each in found.regions}, found.skipped) == (labels, skipped)


def test_real_holes_are_kept(real_data):
    (found,) = read_outlines(real_data / "annotations/qupath/holes.geojson").regions
    assert shapely.get_num_interior_rings(found.geometry) > 0


@pytest.mark.slow
def test_the_largest_public_mask_loads(real_data, tmp_path, profile):
    classes = profile("smoke").classes
    with zipfile.ZipFile(real_data / "annotations/tcga_luad_pattern_masks.zip") as archive:
        name = "TCGA_growth_pattern_masks/TCGA-86-8279-01Z-00-DX1_Acinar.png"
        archive.extract(name, tmp_path)
    with Image.open(tmp_path / name) as mask:
        width, height = mask.size
        share = np.count_nonzero(mask.getchannel(0)) / (width * height)
    slide = SimpleNamespace(
        path=tmp_path / "TCGA-86-8279-01Z-00-DX1.0a1b.svs",
        file_width=16 * width,
        file_height=16 * height,
        mpp=0.25,
        patch_shape=(height // 2, width // 2),
    )
    labels = read_labels(tmp_path / name, slide, classes).labels
    assert (labels == classes.names.index("acinar")).mean() == pytest.approx(share, rel=0.01)
