"""WS-S1: a MobileNetV2 that scores one tile, in plain Keras."""

from typing import TYPE_CHECKING

import keras
import numpy as np
from keras import KerasTensor, layers

from lungtmb.learning.bag_layers import tile_head

if TYPE_CHECKING:
    from lungtmb.models.ws_s1.model import WsS1Network

ALL_BLOCKS = 17
# How timm's weights were trained.
IMAGENET_MEAN, IMAGENET_SD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
TIMM_NORM_EPSILON = 1e-5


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
    scale, offset = 1 / 127.5, -1
    if settings.pretrained:
        scale, offset = (
            (1 / (255 * IMAGENET_SD)).tolist(),
            (-IMAGENET_MEAN / IMAGENET_SD).tolist(),
        )
    mobilenet = keras.applications.MobileNetV2(
        input_tensor=layers.Rescaling(scale, offset)(tile),
        input_shape=tile.shape[1:],
        alpha=settings.width,
        include_top=False,
        weights=None,
    )
    for layer in mobilenet.layers:
        if settings.pretrained and isinstance(layer, layers.BatchNormalization):
            layer.epsilon = TIMM_NORM_EPSILON
    return mobilenet
