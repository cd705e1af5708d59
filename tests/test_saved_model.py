import hashlib
import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from skimage.color import deltaE_cie76, rgb2lab

from lungtmb.errors import InputError
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.params import read_yaml
from lungtmb.prediction import Predictor
from lungtmb.slides.color import LAB_COLUMNS, ColorReference, tissue_color

slow = pytest.mark.slow


@pytest.fixture
def model(smoke, tmp_path):
    return shutil.copytree(smoke / "data/model", tmp_path / "model")


def files_of(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.name != "status.json"]


def rewrite(folder, name, change):
    """Changes a JSON file along with its checksum."""
    write_json(folder / name, change(read_json(folder / name)))
    digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    write_json(folder / "checksums.json", read_json(folder / "checksums.json") | {name: digest})


@slow
def test_the_folder_is_an_artifact_of_weights_and_json_with_checksums(smoke, model):
    artifacts = read_yaml(smoke / "dvc.yaml")["artifacts"]
    assert "data/model" in [each["path"] for each in artifacts.values()]
    files = {path.relative_to(model).as_posix(): path for path in files_of(model)}
    assert all(name.endswith((".json", ".weights.h5", "MODEL_CARD.md")) for name in files)
    assert read_json(files.pop("checksums.json")) == {
        name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()
    }


@slow
def test_it_names_no_case_slide_or_folder(smoke, model):
    slides = read_frame(smoke / "data/cohort/slides.csv")
    content = b"".join(path.read_bytes() for path in files_of(model))
    for name in [*slides.case_id, *slides.slide_id, *slides.md5, str(smoke.parent)]:
        assert name.encode() not in content


@slow
def test_the_card_has_the_source_threshold_and_test_figures(smoke, model):
    card = (model / "MODEL_CARD.md").read_text()
    auc = read_json(smoke / "metrics/tmb.json")["primary"]["hybrid"]["test"]["auc"]
    hybrid = next(line for line in card.splitlines() if line.startswith("| Hybrid"))
    assert hybrid.split(" | ")[2] == "{value:.2f} [{ci_low:.2f}, {ci_high:.2f}]".format(**auc)
    assert "Trained on synthetic data" in card and "323 mutations or more" in card


@slow
def test_any_changed_or_missing_file_is_refused_by_name(model):
    for path in files_of(model):
        content = path.read_bytes()
        path.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
        with pytest.raises(InputError, match="damaged"):
            Predictor(model)
        path.unlink()
        with pytest.raises(InputError, match=path.name):
            Predictor(model)
        path.write_bytes(content)
    Predictor(model)


@slow
def test_a_path_near_the_model_is_answered_with_its_folder(smoke):
    for near in (smoke, smoke / "data/model/model.json"):
        with pytest.raises(InputError, match=r"not a saved model.* Give the folder .*data/model$"):
            Predictor(near)


@slow
def test_weights_that_the_checksums_leave_out_are_refused(model):
    checksums = read_json(model / "checksums.json")
    del checksums["histology/1.weights.h5"]
    write_json(model / "checksums.json", checksums)
    with pytest.raises(InputError, match=r"histology/1\.weights\.h5"):
        Predictor(model)


@slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3, "networks": None}, "format version 3.*Upgrade"),
        ({"new_part": 1}, "new_part.*Upgrade"),
        ({"networks": ["../elsewhere"]}, "damaged"),
        ({"tumor_classes": ["unheard_of"]}, "damaged"),
    ],
)
def test_a_description_that_this_version_cannot_follow_is_refused(model, change, message):
    rewrite(model, "model.json", lambda content: content | change)
    with pytest.raises(InputError, match=message):
        Predictor(model)


@slow
def test_damage_is_refused_before_tensorflow_starts(model, run):
    (model / "ws_s1/0.weights.h5").write_bytes(b"")
    script = """
import sys
from lungtmb.errors import InputError
from lungtmb.prediction import Predictor
try:
    Predictor("model")
except InputError as error:
    print(error, "tensorflow" in sys.modules)
"""
    output = run(model.parent, sys.executable, "-c", script)
    assert "ws_s1/0.weights.h5" in output and output.endswith("False\n")


@slow
@pytest.mark.filterwarnings("ignore:Skipping nested container")
def test_weights_of_another_architecture_or_model_are_refused(smoke, model, tmp_path):
    slide, earlier = next((smoke / "data/synthesize/slides").iterdir()), Predictor(model)
    wider = lambda built: built | {"network": built["network"] | {"width": 0.3}}  # noqa: E731
    rewrite(model, "histology/architecture.json", wider)
    with pytest.raises(InputError, match="changed since it was loaded"):
        earlier.predict(slide, tmp_path / "out")
    with pytest.raises(InputError, match="weights in histology do not fit"):
        Predictor(model).predict(slide, tmp_path / "out")


@slow
def test_the_color_reference_comes_from_training_slides_alone(smoke, model):
    slides = read_frame(smoke / "data/tiles/tissue.csv")
    lists = [read_frame(smoke / f"data/split/{name}.csv") for name in ("histo_train", "ws_train")]
    training = slides[slides.case_id.isin([case for each in lists for case in each.case_id])]
    saved = json.loads((model / "model.json").read_text())["training_color"]
    assert saved["slides"] == len(training) < len(slides)
    assert saved["lab"] == pytest.approx(training[LAB_COLUMNS].mean().tolist(), abs=0.01)


def test_color_is_that_of_the_tissue_and_distance_is_delta_e():
    pixels, tissue = np.full((40, 60, 3), 245, np.uint8), np.zeros((80, 120), bool)
    pixels[:10, :20], tissue[:20, :40] = (200, 120, 170), True
    lab = tissue_color(Image.fromarray(pixels), tissue)
    assert lab == pytest.approx(rgb2lab(pixels[0, 0]), abs=0.3)
    assert tissue_color(Image.fromarray(pixels), np.zeros_like(tissue)) is None

    colors = np.random.default_rng(0).normal((60, 25, -10), 3, (200, 3))
    reference = ColorReference.of(colors)
    assert reference.distance(lab) == pytest.approx(deltaE_cie76(lab, colors.mean(0)), abs=0.02)
    usual = [reference.distance(color) <= reference.usual_distance for color in colors]
    assert np.mean(usual) == pytest.approx(0.95, abs=0.01)


@slow
def test_a_probe_that_is_named_must_be_there(model):
    weights = {"name": "a/b", "sha256": "0" * 64}
    probe = {"probe": {"pretrained": weights, "radii_cells": [0], "windows": 2, "penalty": 1}}
    name = "histology/architecture.json"
    rewrite(model, name, lambda saved: saved | {"network": saved["network"] | probe})
    with pytest.raises(InputError, match=r"histology/probe\.weights\.h5"):
        Predictor(model)
    for name in ("histology/probe.weights.h5", "histology/probe_shares.weights.h5"):
        write_json(model / name, [])
        with pytest.raises(InputError, match=f"{name} does not match"):
            Predictor(model)
        rewrite(model, name, list)
        Predictor(model)
    (model / name).unlink()
    with pytest.raises(InputError, match=name):
        Predictor(model)
