"""The section `encoders` of params.yaml, and a cohort's files from several imported encoders."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest

from lungtmb.cohort.assembly import assemble_cohort, overview
from lungtmb.cohort.inventory import take_inventory
from lungtmb.encoders.catalog import StudyEncoderChoice
from lungtmb.encoders.study import resolve_computed
from lungtmb.errors import InputError
from lungtmb.pipeline.params import assign, parse
from lungtmb.review.routes import Side, smoke_params
from lungtmb.study.parameters import Parameters
from tests.studies import NO_SLIDES

FOLDER = {"folder": "a"}


@pytest.mark.parametrize(
    ("encoders", "message"),
    [
        *(({name: FOLDER}, "is taken") for name in ("ws_s1", "embeddings", "uni_tmb", "test")),
        *(({name: FOLDER}, "another name") for name in ("age", "site", "patterns", "x_fold_1")),
        ({"hybrid": FOLDER}, "stage_two.models.hybrid is a regression that does not use it"),
        ({"../up": FOLDER}, "should match pattern"),
        ({"x" * 41: FOLDER}, "at most 40"),
        ({"x": FOLDER, "y": {"folder": "a/b"}}, "encoders.y: its folder overlaps that of x"),
        ({"x": {"folder": "/abs"}}, "encoders.x.folder: link it into local/inputs"),
        ({"x": {"folder": "a", "name": "uni_v2"}}, "encoders.x.name: unknown key"),
        ({"x": {"name": "uni_v2", "tile": 1}}, "encoders.x.tile: unknown key"),
        ({"x": None}, "encoders.x: expected an encoder's name"),
    ],
)
def test_bad_names_and_entries_are_refused(profile, encoders, message):
    with pytest.raises(InputError, match=message):
        profile("smoke", {"encoders": encoders})


@pytest.mark.parametrize("source", ["synthetic", "hospital"])
def test_a_pull_requests_small_run_leaves_out_whatever_needs_an_encoder(profile, source):
    changes = {
        "inputs.source": source,
        "encoders": {"uni": "uni_v2", "titan": FOLDER},
        "stage_two.models.both": ["uni", "titan"],
        "question": {"model": "uni_tmb", "baseline": "titan"},
    }
    params = profile("smoke").model_dump(exclude_unset=True)
    for key, value in changes.items():
        assign(params, key, value)
    assert parse(Parameters, params).encoders["uni"].name == "uni_v2"
    reduced = parse(Parameters, smoke_params(Side(params, {}), Side(params, {}))[1])
    assert not reduced.encoders and not reduced.question.named_models
    assert "both" not in reduced.stage_two.models and "hybrid" in reduced.stage_two.models


def test_without_slides_a_case_that_any_encoder_has_is_kept(profile, tmp_path):
    files = ["first/a", "first/b", "second/b", "second/c"]
    for seed, name in enumerate(files):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, np.random.default_rng(seed).normal(size=(3, 4)))
    (tmp_path / "clinical.csv").write_text("case_id,mutation_count\na,1\nb,2\nc,3\n")
    params = profile("smoke", NO_SLIDES | {"inputs.source": "own", "inputs.embeddings": "first"})
    imported = {"other": "second"}
    digests = take_inventory(tmp_path, params.inputs, imported=imported)
    cohort = assemble_cohort(
        tmp_path, digests, params.inputs, params.tables, params.classes, imported
    )
    assert cohort.cases.excluded.isna().tolist() == [True] * 3
    assert cohort.embeddings[["encoder", "slide_id", "path"]].to_numpy().tolist() == [
        [{"first": "embeddings", "second": "other"}[name[:-2]], name[-1], f"{name}.npy"]
        for name in files
    ]
    assert "Slides without a file from other: 1 (a)" in " ".join(overview(cohort, []))


@pytest.mark.parametrize("file", ["tiny", "tiny/model.safetensors"])
def test_weights_are_checked_again_only_after_a_change(write_tiny_encoder, tmp_path, file):
    def network(**changes):
        choice = StudyEncoderChoice(file=file, sha256=sha256, **changes)
        return resolve_computed({"x": choice})["x"].network

    sha256 = write_tiny_encoder(folder := tmp_path / "local/inputs/tiny").sha256
    first = network()
    with patch("hashlib.file_digest", side_effect=AssertionError("a file was read")):
        assert network() == first
    assert network(mpp=1.0).tile_um == 2 * first.tile_um
    config = folder / "config.json"
    config.write_text(config.read_text().replace("0.55", "0.5"))
    assert network().preprocessing != first.preprocessing
    other = write_tiny_encoder(tmp_path / "other", seed=1).file
    shutil.copyfile(other, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"encoders.x: .* has the SHA-256"):
        network()
