"""What can be shown about a GPU without one: a step's graph, kernels, memory and gradients."""

from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from lungtmb.learning import device, runtime
from lungtmb.learning.memory import lean, work_of_step
from lungtmb.learning.steps import call_unchecked
from lungtmb.models.histology import network as histology
from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.models.histology.settings import ProbeSettings
from lungtmb.models.ws_s1 import network as ws_s1
from lungtmb.models.ws_s1.scoring import TileScorer

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[1]
NETWORKS = ["WS-S1", "LungCNN-Histo"]
# Every kind of layer that the paper's sizes have.
SMALL = {
    "train_histology.network.context_px": 239,
    "train_histology.window_cells": 4,
    "train_histology.fit.batch_size": 2,
    "train_weak.network.blocks": 4,
    "train_weak.network.attention_units": 8,
}
with_cuda = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="built without CUDA")


@pytest.fixture
def step_memory(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    import step_memory

    return step_memory


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """A function that takes the paths of a GPU from then on, at some precision."""
    usual = keras.config.dtype_policy()

    def switch(policy):
        monkeypatch.setattr(runtime, "configure", lambda: "GPU")
        keras.config.set_dtype_policy(policy)

    yield switch
    keras.config.set_dtype_policy(usual)


@cache
def gpu_kernels(operation):
    registered = kernels.get_registered_kernels_for_op(operation).kernel
    return [each for each in registered if each.device_type in ("GPU", "DEFAULT")]


def left_to_the_cpu(graph):
    """The operations that a GPU cannot run, with their types, other than those that ask for a CPU.

    Many int32 kernels are a GPU's in name only, and work in the host's memory. That suits shapes
    and counters, but not arrays.
    """
    definition, found = graph.as_graph_def(add_shapes=True), set()
    functions = {each.signature.name: each.node_def for each in definition.library.function}
    waiting = list(definition.node)
    while waiting:
        node = waiting.pop()
        if "CPU" in node.device or node.op == "Placeholder":
            continue
        waiting += [inner for a in node.attr.values() for inner in functions.get(a.func.name, [])]
        fitting = [kernel for kernel in gpu_kernels(node.op) if accepts(kernel, node)]
        outputs = {each.name for each in op_def_registry.get(node.op).output_arg}
        on_host = all(outputs & {*kernel.host_memory_arg} for kernel in fitting)
        shapes = map(tf.TensorShape, node.attr["_output_shapes"].list.shape)
        has_array = any((s.rank or 0) > 1 and (s.num_elements() or 99) > 16 for s in shapes)
        if not fitting or (on_host and has_array and node.op != "Identity"):
            types = sorted(tf.as_dtype(each.type).name for each in node.attr.values() if each.type)
            found.add((node.op, *types))
    return found


def accepts(kernel, node):
    return all(
        {*node.attr[rule.name].list.type, node.attr[rule.name].type} - {0}
        <= {*rule.allowed_values.list.type}
        for rule in kernel.constraint
    )


@with_cuda
def test_the_registry_tells_what_a_gpu_lacks():
    def lacks(function, dtype):
        spec = tf.TensorSpec([9, 9], dtype)
        return left_to_the_cpu(tf.function(function).get_concrete_function(spec).graph)

    def gathers(x):
        return tf.cond(tf.size(x) > 0, lambda: tf.gather(x, [0, 0]), lambda: tf.gather(x, [0, 1]))

    assert not lacks(gathers, tf.float32)
    assert ("GatherV2", "int32", "int32", "uint8") in lacks(gathers, tf.uint8)
    assert not lacks(lambda x: x + x, tf.int64)
    assert ("AddV2", "int32") in lacks(lambda x: x + x, tf.int32)


@with_cuda
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("policy", "is_lean"),
    [("mixed_bfloat16", True), ("mixed_float16", True), ("mixed_bfloat16", False)],
)
def test_a_gpu_has_every_kernel_of_a_step(
    name, policy, is_lean, profile, step_memory, as_on_a_gpu, monkeypatch
):
    as_on_a_gpu(policy)
    if is_lean:
        monkeypatch.setattr("lungtmb.learning.fit.MOST_PLAIN_ACTIVATIONS", 0)
    trainer, batch = step_memory.trainer_and_batch(name, profile("smoke", SMALL))
    graph = trainer.step.graph(*batch)
    kinds = [operation.type for operation in graph.get_operations()]
    assert kinds.count("FusedBatchNormGradV3")
    assert (kinds.count("FusedBatchNormV3") > kinds.count("FusedBatchNormGradV3")) == is_lean
    assert not left_to_the_cpu(graph)


@with_cuda
@pytest.mark.parametrize("has_extras", [False, True])
def test_a_gpu_has_every_kernel_of_mapping(has_extras, profile, as_on_a_gpu):
    as_on_a_gpu("mixed_float16")
    settings, probe = profile("smoke", SMALL).train_histology.network, None
    if has_extras:
        of_probe = ProbeSettings.model_construct(radii_cells=[0, 4])
        extras = {"context_px": 123, "orientations": 8, "probe": of_probe}  # with MobileNet
        settings = settings.model_copy(update=extras)
        probe = histology.build_probe(of_probe, 2)
    replicas = [histology.build_network(settings, 2)]
    for stream in Ensemble(replicas, ["a", "b"], settings, probe=probe)._streams:
        assert not left_to_the_cpu(stream.compiled.graph)


@with_cuda
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_gpu_has_every_kernel_of_scoring(policy, profile, as_on_a_gpu):
    as_on_a_gpu(policy)
    scorer = TileScorer(ws_s1.build_network(profile("smoke", SMALL).train_weak.network))
    assert not left_to_the_cpu(scorer._compiled.graph)


def test_a_gpu_maps_in_four_shapes_with_the_same_answers(profile, tiled, pink_noise, as_on_a_gpu):
    settings, slide = profile("smoke").train_histology.network, tiled(pink_noise(700, 900))
    runtime.seed_keras(0)
    replicas = [histology.build_network(settings, 3) for _ in range(2)]
    for replica in replicas:  # without real statistics, every patch would get the same answer
        for layer in replica.layers:
            layer.momentum = 0.0
        replica(np.float32([pink_noise(200, 200, seed) for seed in range(2)]), training=True)
    wanted = np.random.default_rng(0).random(slide.tissue().shape) < 0.003

    def mapped():
        model, shapes = Ensemble(replicas, list("abc"), settings), set()
        run = model._replicas._run
        model._replicas._run = lambda pixels, *rest: shapes.add(pixels.shape) or run(pixels, *rest)
        return shapes, model.at_patches(slide, wanted, 8)

    cropped, expected = mapped()
    as_on_a_gpu("float32")
    padded, found = mapped()
    assert len(padded) <= 4 < len(cropped)
    assert expected.std(axis=0).mean() > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_gpu_scores_tiles_in_full_batches_with_the_same_answers(
    profile, tiled, pink_noise, as_on_a_gpu, monkeypatch
):
    monkeypatch.setattr("lungtmb.models.ws_s1.scoring.GPU_BATCH_PX", 4 * 64**2)
    tile = keras.Input((64, 64, 3))
    means = keras.layers.GlobalAveragePooling2D()(tile)
    network = keras.Model(tile, keras.layers.Dense(1)(means))
    slide, places = tiled(pink_noise(200, 200)), np.int32([[0, 9 * i, 0] for i in range(7)])
    expected = TileScorer(network).outputs([slide], places)
    as_on_a_gpu("float32")
    sizes = []

    def noting_sizes(function, tiles, *weights):
        sizes.append(len(tiles))
        return call_unchecked(function, tiles, *weights)

    monkeypatch.setattr("lungtmb.models.ws_s1.scoring.call_unchecked", noting_sizes)
    np.testing.assert_allclose(TileScorer(network).outputs([slide], places), expected, rtol=1e-5)
    assert sizes == [4, 4]


@pytest.mark.parametrize(("name", "frozen_layers"), [(NETWORKS[0], 9), (NETWORKS[1], 0)])
def test_a_lean_pass_gives_the_plain_gradients_and_statistics(name, frozen_layers, profile):
    parameters = profile("smoke", SMALL)
    runtime.seed_keras(0)
    if name == "WS-S1":
        network, side = ws_s1.build_network(parameters.train_weak.network), 64
    else:
        network, side = histology.build_network(parameters.train_histology.network, 3), 271
    rng = np.random.default_rng(0)
    for variable in network.trainable_variables:  # some start as zeros, and would stop gradients
        variable.assign(variable + rng.normal(0, 0.05, variable.shape))
    for place, layer in enumerate(network.layers):
        layer.trainable, layer.momentum = place >= frozen_layers, 0.0
    images = tf.constant(rng.uniform(0, 255, (3, side, side, 3)), tf.float32)
    start = [variable.numpy() for variable in network.variables]

    def results(training_pass):
        @tf.function(autograph=False)
        def gradients():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((training_pass(images) - 1) ** 2)
            return tape.gradient(loss, network.trainable_variables)

        for variable, value in zip(network.variables, start, strict=True):
            variable.assign(value)
        found = [each.numpy() for each in gradients()]
        return found, [variable.numpy() for variable in network.non_trainable_variables]

    expected, expected_state = results(partial(network, training=True))
    found, state = results(lean(network))
    # Rounding tips a few ReLUs, so either pass is up to 0.5% from the same in float64. Shifts and
    # scales that a later batch norm undoes have no gradient but noise.
    noise = 1e-3 * np.median([np.linalg.norm(each) for each in expected])
    for each, wanted in zip(found, expected, strict=True):
        assert np.linalg.norm(each - wanted) < 0.02 * np.linalg.norm(wanted) + noise
    for each, wanted in zip(state, expected_state, strict=True):  # with dropout's random state
        np.testing.assert_allclose(each, wanted, rtol=1e-3 * (each.dtype.kind == "f"), atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_of_the_paper_is_of_gpu_size_and_fits_8_gb(name, profile, step_memory, as_on_a_gpu):
    as_on_a_gpu("mixed_bfloat16")
    trainer, batch = step_memory.trainer_and_batch(name, profile("paper"))
    assert trainer.flop > device.GPU_SIZE_FLOP
    assert 1e9 < step_memory.peak_bytes(trainer.step.graph(*batch)) < 8e9


@pytest.mark.parametrize(("name", "of"), [(NETWORKS[0], "demo"), (NETWORKS[1], "improved")])
def test_the_largest_networks_for_a_cpu_are_far_from_gpu_size(name, of, profile, step_memory):
    assert step_memory.trainer_and_batch(name, profile(of))[0].flop < device.GPU_SIZE_FLOP / 100


def test_work_agrees_with_the_published_size_of_mobilenet(profile):
    settings = profile("paper", {"train_weak.network.tile_px": 224}).train_weak.network
    forward = tf.function(ws_s1.build_network(settings), autograph=False)
    graph = forward.get_concrete_function(tf.TensorSpec([2, 224, 224, 3])).graph
    # Sandler et al. (2018) give 300 million multiplications an image.
    assert work_of_step(graph).flop == pytest.approx(2 * 6 * 300e6, rel=0.01)


def test_a_gpu_that_is_already_in_use_is_still_set_up(as_on_a_gpu, monkeypatch):
    def too_late(*_):
        raise RuntimeError("Physical devices cannot be modified after being initialized")

    details = {"device_name": "Tesla T4", "compute_capability": (7, 5)}
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [SimpleNamespace(name="0")])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", too_late)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    assert runtime.configure.__wrapped__() == "GPU"
    assert keras.config.dtype_policy().name == "mixed_float16"
    assert device.describe_device() == "GPU (Tesla T4, compute capability 7.5)"
    assert device.why_no_gpu() is None
