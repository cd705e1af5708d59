"""Naming, fetching and pinning an encoder, and refusing whatever could give wrong vectors."""

import hashlib
import json
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from pydantic import ValidationError
from safetensors.numpy import load_file, save_file

from lungtmb.encoders.catalog import (
    EncoderChoice,
    StudyEncoderChoice,
    TileEncoder,
    encoder_weights,
    resolve_encoder,
)
from lungtmb.encoders.published import PUBLISHED
from lungtmb.errors import InputError
from lungtmb.learning.weights import CONVERSION
from lungtmb.pipeline.sources import CODE_ROOT
from tests.tiny_encoder import write_tiny_encoder


@pytest.fixture
def folder(tmp_path):
    """A tiny encoder's files, where a study would have them."""
    write_tiny_encoder(tmp_path / "local/inputs/tiny")
    return tmp_path / "local/inputs/tiny"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for Hugging Face, which serves folders by repository. None is a gated one."""
    repositories = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, name = self.path[1:].partition("/resolve/main/")
            content, status, code = b"", 200, ""
            if repository not in repositories:
                status, code = 404, "RepoNotFound"
            elif not repositories[repository]:
                status, code = 401, "GatedRepo"
            elif (file := repositories[repository] / name).exists():
                content = file.read_bytes()
            else:
                status, code = 404, "EntryNotFound"
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", hashlib.sha1(content).hexdigest())
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield repositories
        server.shutdown()


def resolve(folder, **choices):
    return resolve_encoder(EncoderChoice(file=str(folder), **choices))[0]


def test_the_description_survives_json_and_names_no_path(folder):
    text = resolve(folder).model_dump_json()
    assert TileEncoder(**json.loads(text)) == resolve(folder / "model.safetensors")
    assert "tiny" not in text
    assert hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest() in text


@pytest.mark.parametrize(
    ("choices", "size"),
    [
        ({}, (32, 16)),
        ({"mpp": 2}, (32, 64)),
        ({"tile_um": 256}, (32, 256)),
        ({"mpp": 0.5, "tile_um": 24}, (48, 24)),
    ],
)
def test_the_scale_and_the_side_of_a_tile(folder, choices, size):
    encoder = resolve(folder, **choices)
    assert (encoder.tile_px, encoder.tile_um) == size


@pytest.mark.parametrize(
    "choices", [{}, {"name": "uni", "mpp": 0.25, "tile_um": 4096}, {"name": "uni", "sha256": "ab"}]
)
def test_impossible_choices_are_refused(choices):
    with pytest.raises(ValidationError):
        EncoderChoice(**choices)


def test_a_study_must_pin_its_weights_and_is_told_the_value(folder):
    with pytest.raises(InputError, match="A study pins") as refusal:
        resolve_encoder(StudyEncoderChoice(file="tiny"))
    pinned = StudyEncoderChoice(file="tiny", sha256=str(refusal.value).split('"')[-2])
    assert resolve_encoder(pinned)[1] == folder / "model.safetensors"
    write_tiny_encoder(folder, seed=1)
    with pytest.raises(InputError, match=f"not {pinned.sha256}"):
        resolve_encoder(pinned)
    with pytest.raises(ValidationError, match="local/inputs"):
        StudyEncoderChoice(file=str(folder))


def test_the_catalogue_pins_what_it_can(folder, hub):
    hub["facebook/dinov2-small"] = folder
    with pytest.raises(InputError, match=f"not {PUBLISHED['dinov2-vits14'].sha256}"):
        resolve_encoder(EncoderChoice(name="dinov2-vits14"))


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("lab/tiny", "lab/tiny"),
        ("hf-hub:lab/tiny", "lab/tiny"),
        ("vit_tiny_patch16_224.own", "timm/vit_tiny_patch16_224.own"),
    ],
)
def test_any_repository_loads_and_is_found_again(folder, hub, name, repository):
    hub[repository] = folder
    encoder, weights = resolve_encoder(EncoderChoice(name=name))
    assert (encoder.repository, encoder.gated, encoder.saw_tcga) == (repository, None, None)
    assert encoder.sha256 == resolve(folder).sha256
    hub[repository] = None  # access has ended, but the cache has the weights
    assert encoder_weights(encoder, None, "") == weights


def test_weights_from_a_file_are_asked_for_again_and_checked(folder):
    encoder, file = resolve(folder), folder / "model.safetensors"
    assert encoder_weights(encoder, file, "") == file
    with pytest.raises(InputError, match=r"cannot be downloaded\. Name it"):
        encoder_weights(encoder, None, "Name it")
    with pytest.raises(InputError, match="cannot be read"):
        encoder_weights(encoder, folder / "absent", "")
    write_tiny_encoder(folder, seed=1)
    with pytest.raises(InputError, match="not the weights"):
        encoder_weights(encoder, file, "")


def test_weights_that_were_fetched_outlast_their_repository(hub, folder):
    hub["lab/tiny"] = folder
    encoder, _ = resolve_encoder(EncoderChoice(name="lab/tiny"))
    fetched = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(b"newer weights")
    assert encoder_weights(encoder, None, "").read_bytes() == fetched


@pytest.mark.parametrize("name", ["uni_v2", "UNI2-h", "mahmoodlab/uni2-h"])
def test_a_gated_repository_says_how_to_gain_access(hub, name):
    hub["MahmoodLab/UNI2-h"] = None
    advice = r"gated.*huggingface\.co/MahmoodLab/UNI2-h and ask for access.*hf auth login"
    with pytest.raises(InputError, match=advice):
        resolve_encoder(EncoderChoice(name=name))


@pytest.mark.parametrize(
    ("name", "message"), [("unj", "one of: uni_v1, uni_v2"), ("lab/absent", "Check the name")]
)
def test_an_unknown_name_is_refused(hub, name, message):
    with pytest.raises(InputError, match=message):
        resolve_encoder(EncoderChoice(name=name))


def test_a_pytorch_checkpoint_is_not_opened_but_explained(hub, tmp_path):
    with zipfile.ZipFile(checkpoint := tmp_path / "pytorch_model.bin", "w") as archive:
        archive.writestr("data.pkl", "")
    hub["MahmoodLab/UNI"] = tmp_path
    for choice in (EncoderChoice(name="uni"), EncoderChoice(file=str(checkpoint))):
        with pytest.raises(InputError, match=re.escape(CONVERSION)):
            resolve_encoder(choice)
    with pytest.raises(InputError, match=re.escape(CONVERSION)):
        resolve(tmp_path, name="uni")


def test_a_file_that_is_cut_short_or_unexplained_or_another_encoders_is_refused(folder):
    with pytest.raises(InputError, match="does not fit the vision transformer of uni_v1"):
        resolve(folder, name="uni")
    (folder / "config.json").write_text("[1")
    with pytest.raises(InputError, match="cannot be read as a JSON object"):
        resolve(folder)
    (folder / "config.json").unlink()
    with pytest.raises(InputError, match="Nothing says which encoder"):
        resolve(folder)
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        resolve(folder)


def test_no_tensor_can_be_missing(folder):
    tensors = load_file(file := folder / "model.safetensors")
    for name in tensors:
        save_file({key: values for key, values in tensors.items() if key != name}, file)
        with pytest.raises(InputError, match=f"It lacks {name}"):
            resolve(folder)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("blocks.0.attn.q_norm.weight", np.ones(8), "No layer takes blocks.0.attn.q_norm"),
        ("blocks.2.norm1.weight", np.ones(16), "No layer takes blocks.2"),
        ("blocks.1.ls1.gamma", np.ones(16), "No layer takes blocks.1.ls1"),
        ("dist_token", np.ones((1, 1, 16)), "No layer takes dist_token"),
        ("vit.norm.bias", np.ones(16), "No layer takes vit.norm.bias"),
        ("norm.bias", np.ones(1), r"norm.bias is \(1,\), not \(16,\)"),
        ("norm.bias", np.ones(16, np.int8), "norm.bias as I8"),
        ("pos_embed", np.ones((1, 13, 16)), "no one square grid"),
        ("blocks.0.mlp.fc1.weight", np.ones((128, 16)), "act_layer"),
    ],
)
def test_no_tensor_can_be_spare_or_odd(folder, name, values, message):
    file = folder / "model.safetensors"
    save_file(load_file(file) | {name: values}, file)
    with pytest.raises(InputError, match=message):
        resolve(folder)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("architecture", "resnet50", "resnet50 is no plain vision transformer"),
        ("architecture", "vit_base_patch16_rope_224", "rope_224 is no plain"),
        ("architecture", "vit_base_patch16_siglip_224", "siglip_224 is no plain"),
        ("architecture", "vit_small_patch14_reg4_dinov2", "lacks blocks.0.ls1.gamma"),
        ("architecture", None, "neither timm's .* nor transformers'"),
        ("global_pool", "avg", "global_pool is 'avg', but"),
        ("model_args.global_pool", "", "global_pool is ''"),
        ("model_args.act_layer", "relu", "act_layer is 'relu'"),
        ("model_args.act_layer", "silu", "Shapes differ: blocks.0.mlp.fc1"),
        ("model_args.norm_layer", "rmsnorm", "model_args.norm_layer is not supported"),
        ("model_args.qk_norm", True, "model_args.qk_norm is not supported"),
        ("model_args.num_heads", None, "3 heads do not divide 16"),
        ("model_args.num_heads", 0, "heads: Input should be greater than 0"),
        ("model_args.embed_dim", None, "Shapes differ"),
        ("pretrained_cfg.mean", None, "does not give 'mean'"),
        ("pretrained_cfg.std", [1, 0, 1], "sd: 1: Input should be greater than 0"),
        ("pretrained_cfg.interpolation", "lanczos", "interpolation: Input should be"),
        ("pretrained_cfg.input_size", [3, 32, 64], "not a square"),
        ("pretrained_cfg.input_size", [3, 36, 36], "36 px is no multiple of its squares' 8"),
        ("pretrained_cfg.crop_pct", 1.15, "crop_pct is 1.15"),
    ],
)
def test_what_a_config_leaves_unknown_is_refused_by_name(folder, key, value, message):
    config = json.loads((folder / "config.json").read_text())
    *sections, last = key.split(".")
    section = config[sections[0]] if sections else config
    if value is None:
        del section[last]
    else:
        section[last] = value
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        resolve(folder)


def test_the_manual_has_each_published_encoder_and_the_conversion():
    manual = (CODE_ROOT / "docs/encoders.md").read_text()
    assert CONVERSION in manual
    words = {True: "yes", False: "no", None: "unknown"}
    for name, entry in PUBLISHED.items():
        [row] = re.findall(rf"^\| `{name}` \|.*", manual, re.MULTILINE)
        facts = [entry.licence, words[entry.gated], words[entry.saw_tcga]]
        assert f"`{entry.repository}`" in row
        assert row.endswith(f"| {' | '.join(facts)} | {words[bool(entry.sha256)]} |")
