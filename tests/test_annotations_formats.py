"""Packed GeoJSON, derived classes and NDP.view's outlines, from the folder to labelled cells."""

import gzip
import io
import json
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

from lungtmb.cohort.annotation_table import on_usable_tissue, read_annotation_files
from lungtmb.cohort.inventory import count_unread, take_inventory
from lungtmb.cohort.settings import InputSettings
from lungtmb.errors import InputError
from lungtmb.prediction.case import open_slides, single_case
from lungtmb.prediction.images import map_files
from lungtmb.slides import Slide, read_annotations
from lungtmb.slides.annotations import files
from lungtmb.slides.annotations.labels import read_labels
from lungtmb.slides.settings import ClassSettings, TileSettings

CLASSES = ClassSettings(
    names=["acinar", "solid", "other"],
    tumor=["acinar", "solid"],
    aliases={"ink": None, "Solid: Mucinous": "other"},
    colors={},
)
INPUTS = InputSettings(
    **{"source": "own", "slides": "slides", "annotations": "marks", "features": {}},
    **{"tables": [], "manifest": None, "slide_list": None},
)


def geojson(classification="solid", box=(0, 0, 32, 32)):
    square, properties = shapely.box(*box), {"classification": classification}
    return json.dumps({"geometry": square.__geo_interface__, "properties": properties}).encode()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.fixture
def study(tmp_path, write_svs, pink_noise):
    """The annotations of a cohort of one slide, whose folder of annotations has these files."""

    def assemble(marks, slide="s.1.svs", pixels=None):
        for folder in ("slides", "marks"):
            (tmp_path / folder).mkdir(exist_ok=True)
        write_svs(
            tmp_path / "slides" / slide, pink_noise(64, 64) if pixels is None else pixels, 0.5
        )
        for name, content in marks.items():
            (tmp_path / "marks" / name).write_bytes(content)
        digests = take_inventory(tmp_path, INPUTS)["annotations"]
        row = {"slide_id": "s.1", "path": f"slides/{slide}", "md5": "", "mpp": 0.5}
        slides = pd.DataFrame([row]).assign(excluded=None)
        table = read_annotation_files(tmp_path, digests, slides, CLASSES)
        tiles = TileSettings(size_px=64, jpeg_quality=95)
        return on_usable_tissue(table, slides, tmp_path, CLASSES, tiles)

    return assemble


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.1.geojson.gz", gzip.compress(geojson())),
        ("s.1.svs.JSON.GZ", gzip.compress(geojson())),
        ("s.1.gz", gzip.compress(geojson())),
        ("s.1.zip", zipped({"s.1.geojson": geojson()})),
        (
            "s.1.geojson.zip",
            zipped({"a/b.json": geojson(), "__MACOSX/a/._b.json": "", "c.txt": ""}),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_packed_geojson_labels_its_slide(study, tmp_path, name, content):
    assert study({name: content})[["slide_id", "classes"]].to_numpy().tolist() == [["s.1", "solid"]]
    assert [each.geometry.area for each in read_annotations(tmp_path / "marks" / name)] == [1024]
    assert not count_unread(tmp_path, INPUTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.1.geojson.gz", gzip.compress(geojson())[:-20], "cannot be unpacked"),
        ("s.1.geojson.gz", geojson(), "cannot be unpacked"),
        ("s.1.zip", zipped({"a.geojson": geojson()})[:-30], "cannot be unpacked"),
        ("s.1.zip", zipped({"a.geojson": "", "b.geojson": ""}), "holds 2 files of outlines"),
        ("s.1.zip", zipped({"a.geojson": geojson()}, zipfile.ZIP_BZIP2), "Deflate"),
        ("s.1.zip", zipped({"0001.roi": "Iout"}), "not readable as GeoJSON"),
        ("all.zip", zipped({"s.1.geojson": geojson()}), "several slides, unpack it"),
        ("s.1.ndpa", b"<annotations><point/></annotations>", "NDP.view does not write"),
        ("s.1.qpdata", b"", "looks like outlines"),
        ("s.1.annotations", b"", "looks like outlines"),
        ("s.1.geojson.bz2", b"", "looks like outlines"),
        ("s.1.txt", geojson(), "looks like outlines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_outlines_that_cannot_be_read_stop_the_run(study, name, content, message):
    with pytest.raises(InputError, match=rf"marks/{name}: .*{message}"):
        study({"s.1.svs.geojson": geojson(), name: content})


def test_other_files_and_a_backup_stop_nothing(study, tmp_path):
    others = {"Thumbs.db": b"", "s.1.geojson.bak": b"", "notes.txt": b"coordinates are pixels"}
    others |= {"masks.zip": zipped({"a.png": ""}), "a.maf.gz": gzip.compress(b"Hugo_Symbol")}
    assert len(study({"s.1.geojson": geojson()} | others)) == 1
    assert sum(count_unread(tmp_path, INPUTS).values()) == len(others)


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.zip"])
def test_the_limit_is_on_the_unpacked_size(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10_000)
    padded = geojson() + b" " * 10_000
    packed = zipped({"a.geojson": padded}) if name == "a.zip" else gzip.compress(padded)
    (tmp_path / name).write_bytes(packed)
    with pytest.raises(InputError, match="limit of 10,000 bytes when unpacked"):
        read_annotations(tmp_path / name)


@pytest.mark.parametrize("slide", ["s.1.svs", "Zoë 1 (left).svs", "con.svs"])
def test_an_exported_map_matches_its_slide(study, tmp_path, write_svs, pink_noise, slide):
    path = write_svs(tmp_path / slide, pink_noise(64, 64), 0.5)
    regions, picture = map_files(*open_slides(single_case([path], None, None, {}), {}))
    table = study({regions: geojson(), picture: b""}, slide)
    assert table.annotation_path.tolist() == [f"marks/{regions}"]


def test_tumour_far_from_the_tissue_is_refused(study, pink_noise):
    pixels = np.full((160, 1920, 3), 243, np.uint8)
    pixels[:, 1600:] = pink_noise(160, 320)
    drawn, with_air, halved = (1600, 0, 1920, 160), (1120, 0, 1680, 160), (800, 0, 960, 80)
    for name, box in [("solid", drawn), ("solid", with_air), ("other", halved)]:
        assert study({"s.1.json": geojson(name, box)}, pixels=pixels).classes.tolist() == [name]
    Image.fromarray(np.uint8([[255] * 100 + [0] * 20] * 10)).save(inverted := io.BytesIO(), "PNG")
    marks = {"s.1.json": geojson("solid", halved), "s.1_solid.png": inverted.getvalue()}
    with pytest.raises(InputError, match=r"(?s)\.json: 100% of its tumour.*\.png: 6[67]% of its"):
        study(marks, pixels=pixels)


def test_a_damaged_slide_is_not_blamed_on_its_annotations(tmp_path, pink_noise):
    Image.fromarray(pink_noise(160, 320)).save(slide := tmp_path / "b.png")
    slide.write_bytes(slide.read_bytes()[:50_000])
    (tmp_path / "b.geojson").write_bytes(geojson())
    row = {"slide_id": "b", "path": "b.png", "md5": "", "mpp": 0.5, "excluded": None}
    slides, tiles = pd.DataFrame([row]), TileSettings(size_px=64, jpeg_quality=95)
    table = read_annotation_files(tmp_path, {"b.geojson": ""}, slides, CLASSES)
    assert on_usable_tissue(table, slides, tmp_path, CLASSES, tiles).classes.tolist() == ["solid"]


def test_no_network_gets_the_outlines_of_another_stain(study, pink_noise, capsys):
    pixels = pink_noise(256, 256)
    pixels[:, np.arange(256) % 32 < 8] = (150, 105, 70)
    assert study({"s.1.geojson": geojson()}, pixels=pixels).empty
    assert "s.1.geojson: unused, as its slide is unusable (not H&E" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("classification", "indices", "fault"),
    [
        ({"names": ["Tumor", "Solid"]}, [1], ""),
        ({"name": "Tumor: Invasive: acinar"}, [0], ""),
        ({"names": ["Solid", "Positive"]}, [1], ""),
        ({"names": ["Solid", "Mucinous"]}, [2], ""),
        ({"names": ["Solid", "Ink"]}, [-1], ""),
        ({"names": ["Solid", "Acinar"]}, [], "named both 'Solid' and 'Acinar'"),
        ({"names": ["Tumor", "Mucinous"]}, [], "unknown classes 'Tumor: Mucinous'"),
    ],
)
def test_a_derived_class_is_the_part_that_is_known(tmp_path, classification, indices, fault):
    (tmp_path / "a.geojson").write_bytes(geojson(classification))
    found = files.classify(files.read_outlines(tmp_path / "a.geojson"), CLASSES)
    assert found.indices == indices and fault in "".join(found.faults)
    assert bool(found.faults) == bool(fault)


def write_ndpi(path, pixels, center_nm):
    """One level at 0.5 µm/px. NDPI is a TIFF whose offsets have four further bytes."""
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", subsampling=0)
    (height, width, _), size = pixels.shape, len(jpeg.getvalue())
    short, long, rational, signed, real = (3, "I"), (4, "I"), (5, "I"), (9, "i"), (11, "f")
    tags = [(256, long, width), (257, long, height), (258, short, 8), (259, short, 7)]
    tags += [(262, short, 6), (273, long, 20), (277, short, 3), (278, long, height)]
    tags += [(279, long, size), (282, rational, 12), (283, rational, 12), (296, short, 3)]
    tags += [(65420, long, 1), (65421, real, 20), (65422, signed, center_nm[0])]
    tags += [(65423, signed, center_nm[1]), (65424, signed, 0)]
    entries = [struct.pack(f"<HHI{form}", tag, kind, 1, v) for tag, (kind, form), v in tags]
    header = struct.pack("<2sHQII", b"II", 42, 20 + size, 20_000, 1)
    directory = struct.pack("<H", len(tags)) + b"".join(entries) + bytes(8 + 4 * len(tags))
    path.write_bytes(header + jpeg.getvalue() + directory)
    return path


def ndpa(center_nm):
    """Outlines for a slide of 320 x 160 µm with this centre."""

    def point(x_um, y_um):
        x, y = np.add(center_nm, [1000 * (x_um - 160), 1000 * (y_um - 80)])
        return f"<x>{x}</x><y>{y}</y>"

    def traced(corners, closed=1):
        points = "".join(f"<point>{point(*each)}</point>" for each in corners)
        return f"<closed>{closed}</closed><pointlist>{points}</pointlist>"

    box = [(16, 8), (16, 40), (80, 40), (80, 8)]
    views = [
        ("Solid", "freehand", traced(box) + "<specialtype>rectangle</specialtype>"),
        ("other", "freehand", traced([(0, 80), (83, 80), (0, 163)])),
        ("acinar", "circle", point(240, 96) + "<radius>48000</radius>"),
        ("margin", "freehand", traced(box, closed=0)),
        ("depth", "linearmeasure", "<x1>0</x1><y1>0</y1><x2>9</x2><y2>9</y2>"),
        ("mitosis", "pin", point(5, 5)),
        ("", "freehand", traced(box)),
    ]
    states = "".join(
        f"<ndpviewstate><title>{title}</title><details/><coordformat>nanometers</coordformat>"
        f'<x>7</x><y>7</y><annotation type="{kind}">{shape}</annotation></ndpviewstate>'
        for title, kind, shape in views
    )
    return f"<annotations>{states}<ndpviewstate><title>view</title></ndpviewstate></annotations>"


def test_ndpa_is_placed_by_the_slides_offsets(tmp_path, pink_noise):
    center_nm, path = (12_538_720, -4_096_063), tmp_path / "a.ndpi.ndpa"
    slide = Slide(write_ndpi(tmp_path / "a.ndpi", pink_noise(320, 640), center_nm))
    path.write_text(ndpa(center_nm), "utf-8-sig")
    found = read_labels(path, slide, CLASSES)
    y, x = np.indices((20, 40)) * 8 + 4
    expected = np.full((20, 40), -1)
    expected[1:5, 2:10] = 1
    expected[(y > 80) & (x + y < 163)] = 2
    expected[np.hypot(x - 240, y - 96) < 48] = 0
    assert (found.labels == expected).all()
    assert found.skipped == {"lines": 2, "points": 1, "outlines without a class": 1}

    # A corrected scale moves no outline off its pixels.
    assert (read_labels(path, Slide(slide.path, 1), CLASSES).labels[2:10, 4:20] == 1).all()
    path.write_text(ndpa((0, 0)))
    with pytest.raises(InputError, match="outlines lie outside"):
        read_labels(path, slide, CLASSES)


def test_without_offsets_only_a_small_field_is_taken_as_centred(tmp_path, write_svs, pink_noise):
    (path := tmp_path / "a.ndpa").write_text(ndpa((0, 0)))
    field = Slide(write_svs(tmp_path / "a.svs", pink_noise(160, 320), 1))
    assert (read_labels(path, field, CLASSES).labels[1:5, 2:10] == 1).all()
    with pytest.raises(InputError, match=r"a\.ndpa: b\.svs does not say where on the glass"):
        read_labels(path, Slide(write_svs(tmp_path / "b.svs", pink_noise(160, 2400), 1)), CLASSES)


def test_ndpa_lands_on_a_real_ndpi(real_data, tmp_path):
    slide = Slide(real_data / "slides/test3-TRITC 2 (560).ndpi")
    (path := tmp_path / "a.ndpa").write_text(ndpa((12_538_720, -96_063)))
    circle = np.argwhere(read_labels(path, slide, CLASSES).labels == 0) * 8 + 4
    assert circle.mean(axis=0) == pytest.approx(
        [slide.height / 2 + 16, slide.width / 2 + 80], abs=2
    )
