"""A study that takes LungCNN-Histo from a colleague's saved model, here one of format 1."""

import hashlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.models.histology.borrowed import StartingWeights
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.histology.network import build_network
from lungtmb.models.histology.training import untrained_replica
from lungtmb.pipeline.files import file_sha256, read_json, write_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.prediction import Predictor
from lungtmb.study.profiles import set_params
from tests.studies import NO_SLIDES, copy_of

pytestmark = pytest.mark.slow

HISTOLOGY = ("borrow", "train_histology", "calibrate", "map_slides", "evaluate_histology")
AFTER = ("features", "stage_two", "evaluate_tmb", "analyze_tmb", "model", "plots", "report")
OWN_CLASSES = {
    "classes.names": ["solid", "stroma"],
    "classes.tumor": ["solid"],
    "classes.aliases": {},
}


def unpacked(folder, name="synthetic"):
    shutil.unpack_archive(Path(__file__).parent / f"fixtures/{name}_format_1.zip", folder)
    return folder / "model"


def checksum(model):
    return hashlib.sha256((model / "checksums.json").read_bytes()).hexdigest()


def lend(model, study, changes=None):
    link = study / "local/inputs/lender"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(model)
    pinned = {"borrow.model": "lender", "borrow.sha256": checksum(model)}
    set_params(study, pinned | (changes or {}))


def patches_of(name, output):
    """Where a prediction's map for QuPath has the colour that it names for a class."""
    with tifffile.TiffFile(next(output.glob("*.patterns.ome.tif"))) as file:
        color = re.search(rf'<M K="#(\w+)">{name}</M>', file.ome_metadata)[1]
        return (file.asarray() == list(bytes.fromhex(color))).all(axis=-1)


@pytest.fixture
def lender(tmp_path):
    return unpacked(tmp_path / "colleague")


@pytest.fixture(scope="module")
def empty(tmp_path_factory, new_study):
    study = new_study(tmp_path_factory.mktemp("empty"))
    return study, (study / "params.yaml").read_text()


@pytest.fixture
def check(empty, run_stages):
    """Runs the stages that come before any slide is read."""
    study, params = empty

    def check(model, changes=None):
        (study / "params.yaml").write_text(params)
        lend(model, study, changes)
        run_stages(study, "check", "borrow")

    return check


@pytest.fixture(scope="module")
def borrower(smoke, tmp_path_factory, run_stages):
    """The smoke study with the borrowed network, and the lender's folder, no longer linked."""
    parent = tmp_path_factory.mktemp("borrower")
    study, lender = copy_of(smoke, parent), unpacked(parent)
    names = read_json(lender / "model.json")["classes"]
    # Neither the order of the classes nor the study's own network may matter.
    changes = {"classes.names": [*reversed(names), "mucin"], "train_histology.network.width": 0.3}
    lend(lender, study, changes | {"search.histology": [{"fit.seed": 1}]})
    run_stages(study, *HISTOLOGY, "search_histology", *AFTER)
    (study / "local/inputs/lender").unlink()
    return study, lender


def test_maps_and_fractions_are_those_of_predict_with_either_model(borrower, tmp_path):
    study, lender = borrower
    slides = read_frame(study / "data/split/slides.csv").drop_duplicates("case_id", keep=False)
    cases = read_frame(study / "data/features/cases.csv").merge(
        slides[["case_id", "slide_id", "path"]]
    )
    own = shutil.copytree(study / "data/model", tmp_path / "own")
    learnt = read_json(study / "data/train_histology/architecture.json")["classes"]
    assert len({*read_json(lender / "model.json")["class_weights"].values()}) > 1
    for model in (lender, own):
        predictor = Predictor(model)
        for case in cases[cases.unscored.isna()].head(2).to_dict("records"):
            output = tmp_path / f"{model.name}_{case['case_id']}"
            result = predictor.predict(study / "data/synthesize" / case["path"], output)
            found = {name: share for name, share in result.fractions.items() if share is not None}
            assert len(found) == 9
            assert found == pytest.approx({name: case[f"fraction_{name}"] for name in found})
            with Image.open(study / f"data/map_slides/maps/{case['slide_id']}.png") as drawn:
                own_map = np.asarray(drawn)
            for index, name in enumerate(learnt):
                assert np.array_equal(own_map == index, patches_of(name, output))


def test_the_study_says_that_it_borrowed_and_tests_the_network(borrower):
    study, lender = borrower
    report = (study / "data/report/report.html").read_text()
    for text in (report, (study / "data/model/MODEL_CARD.md").read_text()):
        assert checksum(lender) in text and "nobody can tell" in text
    assert "trains LungCNN-Histo" not in report and "as LungCNN-Histo is borrowed" in report
    assert "learnt no mucin" in report and "0.3 times the width" not in report
    description = read_json(study / "data/model/model.json")
    assert description["borrowed"] == {"sha256": checksum(lender), "trained_further": False}
    assert description["class_weights"] == read_json(lender / "model.json")["class_weights"]
    assert read_json(study / "metrics/histology.json")["synthetic"]["auc"]["mean"]["value"] > 0.9
    assert "borrowed" in read_json(study / "data/search_histology/status.json")["not_run"]


@pytest.mark.parametrize("given", [None, "abc", "0" * 64])
def test_another_checksum_is_answered_with_the_right_one(check, lender, given):
    with pytest.raises(InputError, match=f'sha256: "{checksum(lender)}"'):
        check(lender, {"borrow.sha256": given})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs.source": "hospital"}, "trained on synthetic data"),
        ({"inputs.source": "hospital", "borrow.train_further": True}, "trained on synthetic data"),
        ({"borrow.model": "lendr"}, "lendr: no such file or folder"),
        (OWN_CLASSES, r"(?s)does not have: acinar, lepidic, pap.*classes.names: \[acinar, "),
        ({"classes.tumor": ["acinar", "lepidic", "solid", "papillary"]}, "tumour: micropapillary"),
        ({"borrow.train_further": True, "train_histology.network.width": 0.2}, "width to 0.1"),
        ({"borrow.train_further": True, "inputs.annotations": None}, "needs inputs.annotations"),
        (
            {"borrow.train_further": True, "search.histology": [{"network.context_px": 239}]},
            "fix network.context_px",
        ),
        (
            {
                "borrow.train_further": True,
                "train_histology.network.width": 1.0,
                "train_histology.network.pretrained": {"file": "weights", "sha256": "a" * 64},
            },
            "pretrained to null",
        ),
        (NO_SLIDES, "needs slides"),
    ],
)
def test_a_model_that_does_not_suit_the_study_is_refused(check, lender, changes, message):
    with pytest.raises(InputError, match=message):
        check(lender, changes)


def test_a_model_without_the_network_is_refused(check, tmp_path):
    with pytest.raises(InputError, match="has no LungCNN-Histo"):
        check(unpacked(tmp_path, "embeddings"))


@pytest.mark.filterwarnings("ignore:Skipping nested container")
def test_damaged_weights_are_refused_whether_or_not_their_checksum_shows_it(check, lender):
    shutil.copyfile(lender / "ws_s1/1.weights.h5", damaged := lender / "histology/1.weights.h5")
    with pytest.raises(InputError, match="does not match its checksum"):
        check(lender)
    listed = read_json(lender / "checksums.json") | {"histology/1.weights.h5": file_sha256(damaged)}
    write_json(lender / "checksums.json", listed)
    with pytest.raises(InputError, match="weights in histology do not fit"):
        check(lender)


def test_other_classes_are_no_bar_to_training_further(check, lender, empty):
    check(lender, OWN_CLASSES | {"borrow.train_further": True})
    assert read_json(empty[0] / "data/borrow/borrowed.json")["trained_further"]


def test_a_replica_starts_with_the_lenders_logits_for_the_classes_that_both_have(
    lender, pink_noise
):
    built = LungCnnHisto.read_architecture(lender / "histology")
    files = [lender / f"histology/{member}.weights.h5" for member in range(2)]
    start = StartingWeights("", files, built.classes, ["other", "necrosis", "mucin", "solid"])
    labels, pixels = [np.array([[0, 2], [3, -1]], np.int8)], pink_noise(151, 151)[None]
    theirs = build_network(built.network, len(built.classes))
    theirs.load_weights(files[1])
    expected = dict(zip(built.classes, np.asarray(theirs(pixels)).T, strict=True))

    other, mucin, solid = np.asarray(untrained_replica(built.network, labels, start, 3)(pixels)).T
    np.testing.assert_allclose([other, solid], [expected["other"], expected["solid"]], atol=1e-4)
    assert not mucin.any()


def test_training_further_starts_from_the_lender_and_not_from_a_stored_fit(
    smoke_copy, lender, run_stages
):
    def first_kernel(folder):
        built = LungCnnHisto.read_architecture(folder)
        network = build_network(built.network, len(built.classes))
        network.load_weights(folder / "0.weights.h5")
        return network.get_weights()[0]

    def distance_from_lender():
        run_stages(smoke_copy, "borrow", "train_histology")
        kernels = map(first_kernel, [smoke_copy / "data/train_histology", lender / "histology"])
        return np.abs(np.subtract(*kernels)).max()

    brief = {"rounds": 1, "steps_per_round": 2, "learning_rate": 1e-4, "normalization_batches": 1}
    changes = {f"train_histology.fit.{key}": value for key, value in brief.items()}
    set_params(smoke_copy, changes | {"train_histology.replicas": 1})
    assert distance_from_lender() > 0.01
    lend(lender, smoke_copy, {"borrow.train_further": True})
    assert 0 < distance_from_lender() < 0.001
    assert read_json(smoke_copy / "data/train_histology/borrowed.json")["trained_further"]
