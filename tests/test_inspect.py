import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image
from typer.testing import CliRunner

from lungtmb.cli.app import app
from lungtmb.errors import InputError


@pytest.fixture(autouse=True)
def slide(tmp_path, monkeypatch, write_svs, pink_noise):
    monkeypatch.chdir(tmp_path)
    pixels = np.full((640, 1280, 3), 243, np.uint8)
    pixels[:, :640] = pink_noise(640, 640)
    write_svs(tmp_path / "a.svs", pixels, 0.5)


def inspect(*arguments):
    command = ["inspect", "a.svs", "-o", "out", *arguments]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def annotate(*labelled):
    features = [
        {"geometry": shapely.geometry.mapping(area), "properties": {"classification": label}}
        for label, area in labelled
    ]
    Path("a.geojson").write_text(json.dumps(features))
    return "--annotations", "a.geojson"


def test_it_reports_scale_levels_and_tissue_and_writes_only_a_picture(tmp_path):
    facts = json.loads(inspect("--json"))
    assert facts["mpp"] == 0.5
    assert [level["mpp"] for level in facts["levels"]] == [0.5, 2]
    assert facts["tissue_mm2"] == pytest.approx(0.32**2, rel=0.05)
    assert {path.name for path in tmp_path.rglob("*")} == {"a.svs", "out", "a.tissue.jpg"}
    assert Image.open(facts["picture"]).width >= 320
    assert "1.28 x 0.64 mm at 1 µm/px, though the file states 0.5" in inspect("--mpp", "1")


@pytest.mark.slow
def test_a_refusal_is_one_line_that_says_how_to_give_the_scale(pink_noise):
    Image.fromarray(pink_noise(64, 64)).save("b.png")
    command = [sys.executable, "-c", "from lungtmb.cli.app import main; main()", "inspect", "b.png"]
    result = subprocess.run(command, capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert all(words in message for words in ("b.png", "--mpp", "slide list"))


def test_outlines_are_drawn_and_counted_as_written():
    box = shapely.box(800, 160, 1120, 480)
    option = annotate(("Mine", box), ("Mine", box), ("Dot", shapely.Point(5, 5)))
    facts = json.loads(inspect("--json", *option))
    assert facts["annotations"] == {"outlines": {"Mine": 2}, "skipped": {"points": 1}}
    assert np.asarray(Image.open(facts["picture"]))[80, 198:203, 1].min() < 150
    with pytest.raises(InputError, match=r"outside a\.svs"):
        inspect(*annotate(("Mine", shapely.box(0, 0, 9000, 9000))))


def test_a_long_label_does_not_stretch_the_picture():
    facts = json.loads(inspect("--json", *annotate(("A note.\n" * 3000, shapely.box(0, 0, 9, 9)))))
    assert Image.open(facts["picture"]).width < 1000


def test_in_a_study_classes_are_checked_and_measured():
    shutil.copy(Path(__file__).parents[1] / "params.yaml", ".")
    box = shapely.box(0, 0, 320, 320)
    facts = json.loads(inspect("--json", *annotate(("TILs", box))))
    assert facts["annotations"]["class_mm2"] == {"leukocytes": 0.0256}
    with pytest.raises(InputError, match="unknown classes 'Mine'"):
        inspect(*annotate(("Mine", box)))


def test_a_label_image_needs_a_study():
    Image.new("RGB", (128, 64), "#004080").save("a.png")
    with pytest.raises(InputError, match=r"params\.yaml"):
        inspect("--annotations", "a.png")
    params = (Path(__file__).parents[1] / "params.yaml").read_text()
    Path("params.yaml").write_text(params)
    assert "it labels no part of the slide" in inspect("--annotations", "a.png")
    Path("params.yaml").write_text(params.replace("colors: {}", 'colors: {solid: "#004080"}'))
    assert "solid: 0.2048" in inspect("--annotations", "a.png")


def test_misplaced_tumour_is_drawn_and_pointed_out():
    shutil.copy(Path(__file__).parents[1] / "params.yaml", ".")
    assert "Check" not in inspect(*annotate(("solid", shapely.box(0, 0, 320, 320))))
    said = inspect(*annotate(("solid", shapely.box(1220, 0, 1280, 320))))
    assert "100% of its tumour lies far from" in said and "Picture: " in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["b.svs"], "b.svs: no such file"),
        (["."], "is a folder"),
        (["link.svs"], "links to gone.svs, which is missing; link it by its full path"),
        (["a.h5", "--mpp", "1"], "a.h5: not a readable slide; give one of .*svs"),
        (["a.svs", "-o", "a.h5"], "a.h5: is a file"),
        (["a.svs", "--annotations", "no/a.png"], "no/a.png: no such file"),
        (["a.svs", "--annotations", "a.svs"], "not a file of outlines"),
    ],
)
def test_a_wrong_path_is_explained(arguments, message):
    Path("link.svs").symlink_to("gone.svs")
    h5py.File("a.h5", "w").close()
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, ["inspect", *arguments], catch_exceptions=False)


def test_nothing_shows_the_label_or_the_scanners_notes(pink_noise):
    options = {"photometric": "rgb", "metadata": None}
    with tifffile.TiffWriter("a.svs") as file:
        notes = "Aperio Image Library\n|MPP = 0.5|Patient = SECRET"
        file.write(pink_noise(256, 256), description=notes, tile=(128, 128), **options)
        for name, kind in {"thumbnail": 0, "label": 1, "macro": 9}.items():
            blue = np.full((256, 256, 3), (0, 0, 255), np.uint8)
            file.write(blue, description=f"Aperio\n{name} SECRET", subfiletype=kind, **options)
    assert {"label", "macro"} <= set(openslide.OpenSlide("a.svs").associated_images)
    said, picture = inspect() + inspect("--json"), Path("out/a.tissue.jpg")
    assert b"SECRET" not in said.encode() + picture.read_bytes()
    red, _, blue = np.asarray(Image.open(picture), int).T
    assert (blue - red).max() < 100


def test_the_command_line_starts_without_heavy_imports_and_inspects_without_tables():
    code = """
import sys
from lungtmb.cli.app import app
assert not {"numpy", "cv2", "openslide", "PIL", "shapely"} & set(sys.modules)
app(["inspect", "a.svs", "-o", "out"], standalone_mode=False)
assert not {"pandas", "scipy", "h5py", "shapely"} & set(sys.modules)
"""
    assert b"Tissue: " in subprocess.check_output([sys.executable, "-c", code])
