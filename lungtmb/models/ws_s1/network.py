"""WS-S1: a MobileNetV2 that scores one tile, in plain Keras."""

from typing import TYPE_CHECKING

import keras
from keras import KerasTensor, layers

from lungtmb.learning.bag_layers import tile_head
from lungtmb.learning.imagenet import TIMM_NORM_EPSILON, imagenet_rescaling

if TYPE_CHECKING:
    from lungtmb.models.ws_s1.model import WsS1Network

ALL_BLOCKS = 17


def build_network(settings: "WsS1Network") -> keras.Model:
    """WS-S1, a MobileNetV2: from one RGB tile in 0 to 255 to its outputs."""
    tile = keras.Input((settings.tile_px, settings.tile_px, 3))
    mobilenet = _mobilenet(tile, settings)
    # Each cut ends, like the whole network, on the 1 x 1 expansion that follows a block.
    last = "out_relu" if settings.blocks == ALL_BLOCKS else f"block_{settings.blocks}_expand_relu"
    features = layers.GlobalAveragePooling2D()(mobilenet.get_layer(last).output)
    return keras.Model(tile, tile_head(features, settings.dropout, settings.attention_units))


def _mobilenet(tile: KerasTensor, settings: "WsS1Network") -> keras.Model:
    """Always with random weights: `start_mobilenet` loads any others, for training alone."""
    rescaling = imagenet_rescaling() if settings.pretrained else layers.Rescaling(1 / 127.5, -1)
    mobilenet = keras.applications.MobileNetV2(
        input_tensor=rescaling(tile),
        input_shape=tile.shape[1:],
        alpha=settings.width,
        include_top=False,
        weights=None,
    )
    for layer in mobilenet.layers:
        if settings.pretrained and isinstance(layer, layers.BatchNormalization):
            layer.epsilon = TIMM_NORM_EPSILON
    return mobilenet
