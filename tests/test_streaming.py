"""Streamed bands against the plain Keras network on a whole image."""

import keras
import numpy as np
import pytest
from keras import layers
from scipy.special import softmax

from lungtmb.errors import LungtmbError
from lungtmb.learning.steps import run_steps, steps_of, weights_of
from lungtmb.models.histology.blocks import blocks_of, patches_computed
from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.models.histology.network import build_network, build_probe, margin_px, window_px
from lungtmb.models.histology.settings import HistologyNetwork, ProbeSettings
from lungtmb.models.histology.streaming import Stream
from lungtmb.models.ws_s1 import network as ws_s1


def lively(network, seed=0):
    """The network with random batch norms and biases, and kernels that keep the signal alive."""
    rng = np.random.default_rng(seed)
    for weight in network.weights:
        if weight.name != "kernel":
            weight.assign(weight + rng.uniform(-0.2, 0.2, weight.shape))
        elif weight.trainable:
            weight.assign(rng.normal(0, np.sqrt(2 / np.prod(weight.shape[:-1])), weight.shape))
    return network


def scattered(rows, columns):
    """Islands, with bare rows and columns between them, and lone patches in the corners."""
    wanted = np.zeros((rows, columns), bool)
    wanted[2:9, 3:8] = wanted[5:14, -13:-4] = wanted[-7:-2, columns // 2 :][:, :5] = True
    wanted &= np.random.default_rng(0).random(wanted.shape) < 0.8
    wanted[0, -1] = wanted[-1, 0] = True
    return wanted


def plain(network, image):
    return np.asarray(network(np.float32([image, image])))[0]


def assert_streams_alike(networks, context_px, wanted, block_cells):
    shape = [window_px(side, context_px) for side in wanted.shape]
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    stream = Stream(networks)
    assert stream.context_px == context_px
    for network, found in zip(networks, stream.logits(image, wanted, block_cells), strict=True):
        expected = plain(network, image)[wanted]
        spread = expected.std(axis=0).min()
        assert spread > 1e-3
        np.testing.assert_allclose(found, expected, rtol=0, atol=spread / 500)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("context_px", "shape", "block_cells"),
    [
        (143, (61, 95), 128),
        (239, (83, 101), 24),
        (335, (23, 131), 40),
        (431, (91, 29), 9),
        (527, (19, 97), 50),
    ],
)
def test_bands_equal_the_whole_image(context_px, shape, block_cells):
    settings = HistologyNetwork(context_px=context_px, width=0.05, dropout=0.5)
    network = lively(build_network(settings, 3))
    assert_streams_alike([network], context_px, scattered(*shape), block_cells)


def edited(seed):
    """Layers and operations that the network does not have, but that a user might give it."""
    image = keras.Input((None, None, 3))
    x = layers.Conv2D(6, 4, 2, activation="tanh")(image / 255 - 0.5)
    x = layers.ReLU(negative_slope=0.1)(layers.BatchNormalization()(layers.Conv2D(6, 2, 2)(x)))
    x = layers.LayerNormalization()(layers.SeparableConv2D(6, 3, 2)(x))
    twice = layers.Conv2D(6, 3, dilation_rate=2)
    x = twice(keras.ops.gelu(twice(x))) + layers.Cropping2D(3)(layers.DepthwiseConv2D(3)(x))
    x = layers.BatchNormalization(scale=False)(layers.Conv2D(5, 1)(layers.AvgPool2D(3, 1)(x)))
    return lively(keras.Model(image, layers.Dense(3)(x)), seed)


@pytest.mark.slow
def test_an_edited_network_streams_with_each_replicas_own_weights():
    assert_streams_alike([edited(0), edited(1)], 94, scattered(45, 70), 20)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (lambda: layers.Conv2D(3, 3, padding="same", name="padded"), "padded cannot map"),
        (lambda: keras.Sequential([layers.Conv2D(3, 3)], name="nested"), "nested cannot map"),
        (lambda: layers.MaxPooling2D(2), "multiply to 8"),
        (lambda: lambda x: x * layers.GlobalAvgPool2D(keepdims=True)(x), "pools the whole"),
    ],
)
def test_a_network_whose_map_would_depend_on_the_bands_is_refused(last, message):
    image = keras.Input((None, None, 3))
    with pytest.raises(LungtmbError, match=message):
        Stream([keras.Model(image, last()(layers.Conv2D(3, 9, 8)(image)))])


@pytest.mark.slow
@pytest.mark.parametrize(("tile_px", "pretrained"), [(64, None), (40, "timm")])
def test_the_steps_of_ws_s1_give_its_outputs_with_no_padded_copy(tile_px, pretrained, profile):
    """A side of 40 px becomes odd, and is then padded on both sides."""
    chosen = {"tile_px": tile_px, "pretrained": pretrained, "blocks": 7, "attention_units": 4}
    settings = profile("smoke").train_weak.network.model_copy(update=chosen)
    network, rng = lively(ws_s1.build_network(settings)), np.random.default_rng(0)
    for layer in network.layers:
        if isinstance(layer, layers.DepthwiseConv2D):  # large enough to reach the ceiling of 6
            layer.kernel.assign(rng.normal(0, 0.5, layer.kernel.shape))
    tiles = np.float32(rng.uniform(0, 255, (5, 1, 1, 3)) * rng.random((5, tile_px, tile_px, 3)))
    expected, steps = np.asarray(network(tiles)), steps_of(network)
    spread = expected.std(axis=0).min()
    assert spread > 1e-3
    found = run_steps(steps, tiles, weights_of(steps))
    np.testing.assert_allclose(found, expected, rtol=0, atol=spread / 500)
    spared = layers.BatchNormalization, layers.ReLU, layers.ZeroPadding2D
    assert not any(isinstance(step.layer, spared) for step in steps)


def stacked_pools(x):
    pools = [layers.AveragePooling2D(2)(x), layers.MaxPooling2D(2)(x)]
    return layers.Conv2D(4, 1)(layers.Concatenate(axis=1)(pools))


@pytest.mark.parametrize(
    "body",
    [
        lambda x: layers.BatchNormalization(axis=1)(layers.Conv2D(8, 1)(x)),
        lambda x: layers.BatchNormalization()(layers.Conv2D(4, 1)(x), training=True),
        lambda x: layers.Conv2D(4, 1, data_format="channels_first")(x),
        stacked_pools,
    ],
    ids=["norm of rows", "norm by the batch", "channels first", "joined by rows"],
)
def test_layers_that_cannot_be_folded_or_moved_are_run_as_they_are(body):
    tile = keras.Input((8, 8, 3))
    network = lively(keras.Model(tile, body(tile)))
    tiles, steps = np.random.default_rng(0).random((3, 8, 8, 3), np.float32), steps_of(network)
    found = run_steps(steps, tiles, weights_of(steps))
    np.testing.assert_allclose(found, network(tiles), atol=1e-5)


@pytest.mark.slow
def test_turned_replicas_and_a_wider_probe_map_scattered_tissue(tiled, pink_noise, stored_pixels):
    of_probe = ProbeSettings.model_construct(radii_cells=[0, 3, 10])
    settings = HistologyNetwork(context_px=143, width=0.05, dropout=0, orientations=8)
    replica, probe = lively(build_network(settings, 3)), lively(build_probe(of_probe, 3))
    slide, wanted = tiled(pink_noise(8 * 21, 8 * 53)), scattered(21, 53)

    def window(context_px):
        before = margin_px(context_px)
        around = [(before, context_px - 8 - before)] * 2
        return np.pad(stored_pixels(slide), [*around, (0, 0)], "symmetric")

    image = window(143)
    turns = [
        softmax(np.rot90(plain(replica, np.rot90(image[:, ::way], k)), -k)[:, ::way], axis=-1)
        for way in (1, -1)
        for k in range(4)
    ]
    probed = softmax(plain(probe, window(of_probe.context_px)), axis=-1)
    expected = softmax(np.log(np.mean(turns, axis=0) * probed) / 2, axis=-1)
    assert expected[wanted].std(axis=0).max() > 0.003

    model = Ensemble([replica], list("abc"), settings, probe=probe)
    found = model.at_patches(slide, wanted, 10)
    np.testing.assert_allclose(found[:, 0], expected[wanted], rtol=0, atol=1e-5)
    blurs = [w for step in steps_of(probe) for w in step.weights if w.shape[:2] == (21, 1)]
    assert [taps.shape[2] for taps in blurs] == [3]  # of the classes, and not of the features


@pytest.mark.slow
def test_a_map_holds_each_patchs_class_and_certainty(tiled, pink_noise):
    settings = HistologyNetwork(context_px=143, width=0.05, dropout=0)
    pixels = pink_noise(200, 700)
    pixels[:, 250:500] = 243
    model, slide = Ensemble([edited(0), edited(1)], list("abc"), settings), tiled(pixels)
    drawn, tissue = model.map_slide(slide, 8), slide.tissue()
    expected = model.at_patches(slide, tissue, 8)
    assert 0.3 < tissue.mean() < 0.8
    np.testing.assert_array_equal(drawn.classes()[tissue], expected[:, 0].argmax(axis=1))
    np.testing.assert_allclose(drawn.certainty()[tissue], 255 * expected[:, 0].max(1), atol=0.501)
    assert not drawn.certainty()[~tissue].any()
    for counts, member in zip(drawn.replica_patches, expected.swapaxes(0, 1)[1:], strict=True):
        assert [*counts.values()] == np.bincount(member.argmax(axis=1), minlength=3).tolist()


def test_blocks_hold_each_wanted_patch_once_and_stay_small():
    wanted = np.random.default_rng(0).random((2100, 1030)) < 1e-4
    for block_cells, longest in [(50, 200), (4096, 1024)]:
        times = np.zeros(wanted.shape, int)
        for box in blocks_of(wanted, block_cells):
            times[box] += 1
            assert max(times[box].shape) <= longest
        assert (times[wanted] == 1).all()
    assert not list(blocks_of(np.zeros((5, 5), bool), 8))


def test_margins_and_glass_cost_little():
    y, x = np.ogrid[-700:700, -700:700]
    disc = np.hypot(y, x) < 500  # 50 mm²
    assert 1 < patches_computed(disc, 527, 256) / disc.sum() < 1.2
    two_cores = np.zeros((1000, 1000), bool)
    two_cores[:, :150] = two_cores[:, -150:] = True
    assert patches_computed(two_cores, 527, 256) / two_cores.sum() < 1.5
