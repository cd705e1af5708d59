import keras
import numpy as np
import pytest

from lungtmb.learning.pretrained import start_mobilenet
from lungtmb.models.histology.network import build_probe, window_px
from lungtmb.models.histology.streaming import Stream
from lungtmb.models.histology.training import untrained_replica
from lungtmb.models.ws_s1 import network as ws_s1

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def params(profile, downloaded):
    params = profile("improved")
    downloaded(params.train_histology.network.pretrained)
    return params


@pytest.fixture(scope="module")
def replica(params):
    return untrained_replica(params.train_histology.network, [np.int8([[0, 1, 2]])], None, 0)


def test_a_replica_starts_with_the_features_of_the_stock_network(params, replica, pink_noise):
    settings = params.train_weak.network.model_copy(update={"tile_px": 160, "blocks": 10})
    stock = start_mobilenet(ws_s1.build_network(settings), settings.pretrained)
    stock.get_layer("block_6_depthwise").strides = (1, 1)
    tiles = np.float32([pink_noise(160, 160, seed) for seed in range(2)])
    expected = np.asarray(keras.Model(stock.input, stock.get_layer("block_9_add").output)(tiles))

    # With its padding, the stock network's sixth output starts 2 px into the tile.
    found = np.asarray(keras.Model(replica.input, replica.layers[-1].input)(tiles[:, 2:, 2:]))
    assert found.std(axis=(1, 2)).mean() > 0.1
    np.testing.assert_allclose(found, expected[:, 6:11, 6:11], rtol=1e-3, atol=1e-3)


def test_a_patch_mapped_in_bands_is_as_its_own_context_alone(params, replica, pink_noise):
    context_px, rng = params.train_histology.network.context_px, np.random.default_rng(0)
    replica.layers[-1].kernel.assign(rng.normal(size=replica.layers[-1].kernel.shape))
    wanted = rng.random((20, 45)) < 0.01
    image = pink_noise(*(window_px(side, context_px) for side in wanted.shape))
    alone = [image[8 * y :, 8 * x :][:context_px, :context_px] for y, x in np.argwhere(wanted)]
    expected = np.asarray(replica(np.float32(alone))).reshape(len(alone), 3)

    (found,) = Stream([replica]).logits(image, wanted, block_cells=16)

    np.testing.assert_allclose(found, expected, rtol=0, atol=expected.std(axis=0).min() / 500)


def test_the_probe_sees_as_far_as_its_settings_say(params):
    settings = params.train_histology.network.probe
    assert Stream([build_probe(settings, 3)]).context_px == settings.context_px
