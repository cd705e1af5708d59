"""No outline of a model's is a label until a person confirms it, whatever happens to its file."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

from lungtmb.cohort.annotation_table import read_annotation_files
from lungtmb.errors import InputError
from lungtmb.export.qupath import write_ome_tiff, write_regions
from lungtmb.export.view import RESEARCH_ONLY, SlideView
from lungtmb.pipeline.files import file_md5
from lungtmb.slides.annotations.confirmation import advice
from lungtmb.slides.annotations.labels import annotated_slides, read_labels
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.slides.settings import ClassSettings
from lungtmb.suggestion.choice import Pick
from lungtmb.suggestion.files import Suggestion, write_round
from lungtmb.suggestion.squares import Square

NAMES, MPP, PATCH = ["acinar", "solid", "other"], 0.5, 16
GENEROUS = ["unconfirmed acinar", "Unconfirmed_Solid", "unconfirmed square", "confirmed square"]
CLASSES = ClassSettings(
    names=NAMES,
    tumor=["solid"],
    aliases=dict.fromkeys([*GENEROUS, "lungtmb square 1"], "other") | {"ink": None},
    colors={"acinar": "#CC6677"},
)
HALVES = np.tile(np.uint8([0, 0, 1, 1]), (4, 1))
SIZE, BLANK = (8 * PATCH, 4 * PATCH), "...." * 2


@pytest.fixture
def slide(tmp_path):
    Image.new("RGB", SIZE).save(tmp_path / "s.png")
    return Slide(tmp_path / "s.png", MPP)


@pytest.fixture
def suggested(tmp_path):
    """Two squares side by side, each as its frame, an acinar half and a solid half."""
    picks = [Pick(Square("s", "", 0, column, 4, np.zeros(1)), []) for column in (0, 4)]
    file = SlideFile(Path("s.png"), "", MPP)
    write_round(tmp_path, 1, [Suggestion(pick, file, SIZE, HALVES) for pick in picks], NAMES)
    return json.loads(next(tmp_path.glob("*.geojson")).read_text())["features"]


@pytest.fixture
def read(tmp_path, slide):
    """The top row of the labels that some objects give, as text, and what was skipped."""

    def read(*features):
        (tmp_path / "any name.json").write_text(json.dumps(features))
        found = read_labels(tmp_path / "any name.json", slide, CLASSES)
        assert (found.labels == found.labels[0]).all()
        return as_text(found.labels), found.skipped

    return read


def as_text(labels):
    return "".join("aso."[index] for index in labels[0])


def classed(feature, name):
    return feature | {"properties": feature["properties"] | {"classification": {"name": name}}}


def drawn(name, left, right):
    area = shapely.box(left * PATCH, 0, right * PATCH, 4 * PATCH)
    return classed({"geometry": shapely.geometry.mapping(area), "properties": {}}, name)


def without(features, keys):
    return [
        each | {"properties": {k: v for k, v in each["properties"].items() if k not in keys}}
        for each in features
    ]


def test_an_untouched_file_gives_no_label_whichever_properties_it_loses(suggested, read):
    assert read(*suggested) == (BLANK, {"unconfirmed outlines": 4, "unconfirmed squares": 2})
    keys = list(suggested[0]["properties"])
    for lost in (each for size in range(len(keys)) for each in combinations(keys, size + 1)):
        assert read(*without(suggested, lost))[0] == BLANK


def test_a_class_that_an_export_turns_into_a_name_or_a_group_is_no_label(
    suggested, read, slide, tmp_path
):
    named = [
        s | {"properties": {"name": s["properties"]["classification"]["name"]}} for s in suggested
    ]
    assert read(*named)[0] == BLANK
    assert read(drawn("acinar: unconfirmed", 0, 8))[0] == BLANK
    corners = "".join(f'<Coordinate X="{x}" Y="{y}"/>' for x, y in [(0, 0), (99, 0), (0, 60)])
    (tmp_path / "s.xml").write_text(
        "<ASAP_Annotations><Annotations>"
        '<Annotation Type="Polygon" PartOfGroup="unconfirmed acinar">'
        f"<Coordinates>{corners}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
    )
    assert read_labels(tmp_path / "s.xml", slide, CLASSES).skipped == {"unconfirmed outlines": 1}
    Image.new("L", (8, 4), 255).save(mask := tmp_path / "s_unconfirmed acinar.png")
    assert as_text(read_labels(mask, slide, CLASSES).labels) == BLANK


def test_confirming_a_frame_confirms_its_square_alone(suggested, read):
    frame, *rest = suggested
    left = {"unconfirmed outlines": 2, "unconfirmed squares": 1}
    assert read(classed(frame, "Confirmed Square"), *rest) == ("aass....", left)
    nested = classed(frame, "confirmed square")  # as QuPath's hierarchy is exported
    nested["properties"]["childObjects"] = rest[:2]
    assert read(nested)[0] == "aass...."
    assert (
        read(classed(frame, "confirmed square"), drawn("unconfirmed solid", 2, 7))[0] == "..ss...."
    )


def test_one_outline_is_confirmed_by_giving_it_a_class(suggested, read):
    suggested[1] = classed(suggested[1], "other")
    assert read(*suggested)[0] == "oo......"


@pytest.mark.parametrize("lost", [(), ("name",), ("measurements",)])
def test_a_frame_is_never_a_label(suggested, read, lost):
    frame, *rest = without(suggested, lost)
    labels, skipped = read(classed(frame, "solid"), *rest)
    assert labels == BLANK and skipped["squares given a class of tissue"] == 1


def test_confirming_everything_selected_gives_no_label(suggested, read):
    everything = [classed(each, "confirmed square") for each in suggested]
    assert read(*everything) == (BLANK, {"confirmed but empty squares": 6})


def test_squares_without_outlines_get_advice_only_where_a_frame_was_meant_as_a_label(
    suggested, read
):
    frame, other = suggested[::3]
    labels, skipped = read(frame, other, drawn("solid", 0, 2))
    assert labels == "ss......" and not list(advice(skipped))
    (line,) = advice(read(classed(frame, "solid"), classed(other, "confirmed square"))[1])
    assert "label nothing: 2." in line and "draw a rectangle" in line


@pytest.mark.parametrize("as_list", [False, True])
def test_squares_saved_under_another_slides_name_are_refused(suggested, tmp_path, as_list):
    frame = classed(suggested[0], "confirmed square")
    if as_list:  # as QuPath wrote measurements before its 0.4
        ((name, value),) = frame["properties"]["measurements"].items()
        frame["properties"]["measurements"] = [{"name": name, "value": value}]
    (file := tmp_path / "larger.geojson").write_text(json.dumps([frame, *suggested[1:3]]))
    Image.new("RGB", (200, 100)).save(tmp_path / "larger.png")
    with pytest.raises(InputError, match=r"slide of 128 x 64 px, but larger\.png has 200 x 100"):
        read_labels(file, Slide(tmp_path / "larger.png", MPP), CLASSES)


def test_an_untouched_copy_merged_in_brings_back_no_deleted_outline(suggested, read):
    corrected = [classed(suggested[0], "confirmed square"), classed(suggested[1], "other")]
    assert read(*corrected, *suggested)[0] == "oo......"


@pytest.mark.parametrize(
    ("over", "expected"),
    [
        ([("other", 1, 3)], "aoos...."),
        ([("other", 0, 6)], "oooooo.."),
        ([("ink", 1, 3)], "a..s...."),
        ([("other", 0, 2), ("solid", 1, 3)], "o.ss...."),
    ],
)
def test_what_a_person_draws_wins(suggested, read, over, expected):
    suggested[0] = classed(suggested[0], "confirmed square")
    assert read(*suggested, *(drawn(*each) for each in over))[0] == expected


def test_rounds_join_a_raters_other_files_and_a_waiting_one_adds_no_rater(
    suggested, slide, tmp_path, capsys
):
    files = {
        "ann/s.geojson": [drawn("other", 3, 5)],
        "ann/s.suggested-1-0a.geojson": [
            classed(suggested[0], "confirmed square"),
            *suggested[1:3],
        ],
        "ann/s.suggested-2-1b.geojson": [classed(suggested[3], "confirmed square"), *suggested[4:]],
        "ann/s.suggested-3-2c.geojson": suggested,
        "ben/s.geojson": suggested,
    }
    for name, features in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(features))
    row = {"slide_id": "s", "case_id": "s", "path": "s.png", "md5": "s", "source": "own"}
    slides = pd.DataFrame([row]).assign(mpp=MPP, excluded=None)
    digests = {name: file_md5(tmp_path / name) for name in files}
    table = read_annotation_files(tmp_path, digests, slides, CLASSES).merge(slides)
    assert table.annotation_path.tolist() == list(files)[:3]
    assert "nobody confirmed are no labels: 8." in capsys.readouterr().out
    (annotated,) = annotated_slides(table, tmp_path, CLASSES)
    assert [as_text(labels) for labels in annotated.raters] == ["aasooass"]


def test_a_predictions_map_is_no_label(suggested, read, slide, tmp_path):
    colors = {"acinar": "#CC6677", "solid": "#88CCEE"}
    view = SlideView("s", None, (64, 32), MPP, (128, 64), np.tile(HALVES, 2), colors)
    write_regions(tmp_path / "map.json", view)
    regions = json.loads((tmp_path / "map.json").read_text())["features"]
    for lost in combinations(["name", "measurements", "metadata"], 2):
        assert read(*without(regions, lost)) == (BLANK, {"unconfirmed outlines": 2})
    older = drawn("solid", 0, 8)
    older["properties"]["metadata"] = {"notice": RESEARCH_ONLY}
    assert read(older)[0] == BLANK
    assert read(*regions, classed(suggested[0], "confirmed square"))[0] == BLANK
    assert read(*regions, drawn("confirmed square", 1, 4))[0] == ".ass...."
    write_ome_tiff(tmp_path / "s.tif", view)
    with pytest.raises(InputError, match="map is no annotation"):
        read_labels(tmp_path / "s.tif", slide, CLASSES)


@pytest.mark.parametrize("mpp", [0.5, 0.2527])
def test_a_map_that_qupath_merged_is_still_no_label(mpp, tmp_path):
    size_px, file = (int(200 / mpp),) * 2, tmp_path / "merged.json"
    Image.new("RGB", size_px).save(tmp_path / "s.png")
    classes = np.random.default_rng(0).integers(2, size=(20, 20), dtype=np.uint8)
    classes[-1, -1] = 2  # too small to be known for a map by itself
    colors = dict.fromkeys(NAMES, "#CC6677")
    write_regions(file, SlideView("s", None, (160, 160), mpp, size_px, classes, colors))
    features = json.loads(file.read_text())["features"]
    merged = without(features, ["name", "measurements", "metadata", "isLocked"])

    def by_hand(name, *corners_um):
        area = shapely.box(*np.divide(corners_um, mpp))
        return classed({"geometry": shapely.geometry.mapping(area), "properties": {}}, name)

    def labels(*others):
        file.write_text(json.dumps([*merged, *others]))
        return read_labels(file, Slide(tmp_path / "s.png", mpp), CLASSES).labels[:20, :20]

    assert (labels() == -1).all()
    assert np.count_nonzero(labels(by_hand("other", 1, 1, 23, 15)) != -1) == 3 * 2
    np.testing.assert_array_equal(labels(by_hand("confirmed square", 0, 0, 160, 160)), classes)


def test_a_map_in_the_same_file_takes_nothing_from_a_confirmed_square(suggested, tmp_path):
    size_px, file = (20 * PATCH,) * 2, tmp_path / "both.json"
    Image.new("RGB", size_px).save(tmp_path / "large.png")
    classes = np.random.default_rng(0).integers(2, size=(20, 20), dtype=np.uint8)
    colors = dict.fromkeys(NAMES, "#CC6677")
    write_regions(file, SlideView("s", None, (160, 160), MPP, size_px, classes, colors))
    frame, *halves = without(suggested[:3], ["measurements"])
    features = json.loads(file.read_text())["features"]
    file.write_text(json.dumps([*features, classed(frame, "confirmed square"), *halves]))
    labels = read_labels(file, Slide(tmp_path / "large.png", MPP), CLASSES).labels
    np.testing.assert_array_equal(labels, np.pad(HALVES.astype(int), (0, 16), constant_values=-1))
