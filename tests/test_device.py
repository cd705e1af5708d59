"""What a user is told when there is no GPU, or too little memory."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import requires
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from lungtmb.errors import LungtmbError
from lungtmb.learning import device
from lungtmb.learning.saved import load_network
from lungtmb.models.histology import network as histology
from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.models.histology.training import train_replicas
from lungtmb.models.ws_s1.scoring import TileScorer

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[1]
without_gpu = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="has a GPU")
with_cuda = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="built without CUDA")


@without_gpu
def test_a_fit_of_gpu_size_stops_unless_allowed_or_stored(profile, tiled, pink_noise, monkeypatch):
    changes = {"replicas": 1, "fit.rounds": 1, "fit.steps_per_round": 1, "fit.batch_size": 2}
    settings = profile("smoke", {f"train_histology.{k}": v for k, v in changes.items()})
    slide = tiled(pink_noise(128, 128))
    labels = np.tile(np.int8([0, 1]), (16, 8))
    train = partial(train_replicas, [slide], [labels], settings.train_histology)
    monkeypatch.setattr(device, "GPU_SIZE_FLOP", 1e6)
    monkeypatch.delenv(device.ALLOW_CPU_VARIABLE, raising=False)
    with pytest.raises(LungtmbError, match=r"(?s)replica 1 of 1 needs a GPU.*ALLOW_CPU=1") as error:
        train()
    assert device.why_no_gpu() in str(error.value)
    monkeypatch.setenv(device.ALLOW_CPU_VARIABLE, "1")
    monkeypatch.setattr("lungtmb.learning.fit.MOST_PLAIN_ACTIVATIONS", 0)
    (weights,) = train()
    load_network(weights, partial(histology.build_network, settings.train_histology.network, 2))
    monkeypatch.delenv(device.ALLOW_CPU_VARIABLE)
    assert train() == [weights]


def fake_driver(folder, status=0, version=12040, major=8):
    """A library with the functions of NVIDIA's that the diagnosis calls."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    source = f"""
        int cuInit(unsigned flags) {{ return {status}; }}
        int cuGetErrorName(int code, char **name) {{ *name = "CUDA_ERROR_NO_DEVICE"; return 0; }}
        int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}
        int cuDeviceComputeCapability(int *a, int *b, int _) {{ *a = {major}; *b = 2; return 0; }}
    """
    command = ["cc", "-shared", "-fPIC", "-xc", "-o", folder / "driver.so", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@with_cuda
@without_gpu
@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"system": "Darwin"}, "this is macOS"),
        ({"built_with_cuda": False}, "built without CUDA"),
        ({"visible": ""}, "CUDA_VISIBLE_DEVICES is ''"),
        ({"visible": "-1"}, "hides every card"),
        ({}, "no NVIDIA driver"),
        ({"driver": {"status": 100}, "visible": "3"}, "DEVICES=3 (CUDA_ERROR_NO_DEVICE)"),
        ({"driver": {"version": 11080}}, "too old"),
        ({"driver": {"major": 5}}, "compute capability 5.2"),
        ({"driver": {}}, "CUDA libraries are not installed"),
        ({"driver": {}, "packages": ["nvidia-cudnn-cu12"]}, "does not support it"),
    ],
)
def test_each_cause_of_no_gpu_is_named(machine, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(device.platform, "system", lambda: machine.get("system", "Linux"))
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: machine.get("built_with_cuda", True))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if "visible" in machine:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", machine["visible"])
    if "driver" in machine:
        fake_driver(tmp_path, **machine["driver"])
    monkeypatch.setattr(device, "DRIVER_LIBRARY", str(tmp_path / "driver.so"))
    packages = [SimpleNamespace(name=name) for name in machine.get("packages", [])]
    monkeypatch.setattr(device, "distributions", lambda: packages)
    assert reason in device.why_no_gpu()


@with_cuda
def test_the_drivers_version_is_held_against_tensorflows_cuda():
    wanted = re.search(r"nvidia-cudnn-cu(\d+)", " ".join(requires("tensorflow")))
    assert int(wanted[1]) == device.CUDA_VERSION


def test_the_command_fails_with_the_reason(run):
    command = sys.executable, "-m", "lungtmb.learning.device"
    output = run(CHECKOUT, *command, fails=True, CUDA_VISIBLE_DEVICES="")
    assert re.fullmatch(r"No GPU was found: .+\.\n", output)


def greedy(x):
    """Asks for more memory than a process can address."""
    count = tf.cast(tf.size(x), tf.int64) + tf.cast(tf.reduce_max(x) * 0, tf.int64) + 2**50
    return x + tf.reduce_sum(tf.random.stateless_uniform([count], [0, 0]))


def test_mapping_and_scoring_out_of_memory_name_a_setting(profile, tiled, pink_noise):
    slide, settings = tiled(pink_noise(64, 64)), profile("smoke").train_histology.network
    image = keras.Input((64, 64, 3))
    pixels = keras.layers.Lambda(greedy, output_shape=lambda shape: shape)(image)
    scorer = TileScorer(keras.Model(image, keras.layers.GlobalAveragePooling2D()(pixels)))
    image = keras.Input((None, None, 3))
    pixels = keras.layers.Lambda(greedy, output_shape=lambda shape: shape)(image)
    pixels = keras.layers.Conv2D(3, 9, 8)(pixels)
    model = Ensemble([keras.Model(image, pixels)], list("abc"), settings)
    with ThreadPoolExecutor() as pool:  # at once, since the allocator tries again for ten seconds
        scoring = pool.submit(scorer.outputs, [slide], np.zeros((2, 3), np.int32))
        mapping = pool.submit(model.map_slide, slide, 8)
    with pytest.raises(LungtmbError, match=r"Scoring .* out of memory .* LUNGTMB_THREADS=1"):
        scoring.result()
    with pytest.raises(LungtmbError, match=r"Mapping .* out of memory .* `map_slides.block_cells`"):
        mapping.result()
