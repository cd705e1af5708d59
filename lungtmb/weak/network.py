"""Networks for bags of tiles: features of each tile, their pooling, and one dense layer.

The dense layer is linear, so it is applied to each tile before they are pooled. The bag's
score is the same, and every tile gets a score of its own.
"""

from collections.abc import Sequence

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from lungtmb.weak.pooling import ATTENTION, LOGIT
from lungtmb.weak.settings import EmbeddingNetwork, WeakNetwork

ALL_BLOCKS = 17
LOGIT_LAYER = "logit"
# How timm's weights were trained.
IMAGENET_MEAN, IMAGENET_SD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
TIMM_NORM_EPSILON = 1e-5


def build_network(settings: WeakNetwork) -> keras.Model:
    """WS-S1, a MobileNetV2: from one RGB tile in 0 to 255 to its outputs."""
    tile = keras.Input((settings.tile_px, settings.tile_px, 3))
    mobilenet = _mobilenet(tile, settings)
    # Each cut ends, like the whole network, on the 1 x 1 expansion that follows a block.
    last = "out_relu" if settings.blocks == ALL_BLOCKS else f"block_{settings.blocks}_expand_relu"
    features = layers.GlobalAveragePooling2D()(mobilenet.get_layer(last).output)
    return keras.Model(tile, _outputs(features, settings))


def build_embedding_network(settings: EmbeddingNetwork, width: int) -> keras.Model:
    """From one tile's embedding to its outputs."""
    vector = keras.Input((width,))
    # Encoders differ widely in scale, and one learning rate has to suit them all.
    scaled = layers.LayerNormalization(center=False, scale=False, epsilon=1e-12, dtype="float32")
    features = layers.Dense(settings.hidden_units, "relu")(scaled(vector))
    return keras.Model(vector, _outputs(features, settings))


def join_embedding_model(replicas: Sequence[keras.Model]) -> keras.Model:
    """The model on embeddings: these networks beside a linear layer of zeros, as one sum."""
    vector = keras.Input(replicas[0].input_shape[1:])
    parts = [*(replica(vector) for replica in replicas), _logit_layer()(vector)]
    has_attention = parts[0].shape[-1] > ATTENTION
    joining = layers.Concatenate if has_attention else layers.Add
    return keras.Model(vector, joining(dtype="float32")(parts))


def rescale_logits(model: keras.Model, center: float, spread: float) -> None:
    """Changes the model's weights, so that a logit x becomes (x - center) / spread."""
    for network in [model, *(layer for layer in model.layers if isinstance(layer, keras.Model))]:
        kernel, bias = network.get_layer(LOGIT_LAYER).get_weights()
        shift = center if network is model else 0
        network.get_layer(LOGIT_LAYER).set_weights([kernel / spread, (bias - shift) / spread])


def bag_cross_entropy(labels: KerasTensor, outputs: KerasTensor) -> KerasTensor:
    """`outputs` holds the first bag's tiles, then the second's, and so on."""
    bags = ops.reshape(outputs, (labels.shape[0], -1, outputs.shape[-1]))
    if bags.shape[-1] > ATTENTION:
        logits = ops.sum(ops.softmax(bags[..., ATTENTION], axis=1) * bags[..., LOGIT], axis=1)
    else:
        logits = ops.mean(bags[..., LOGIT], axis=1)
    return ops.mean(ops.binary_crossentropy(labels, logits, from_logits=True))


def _outputs(features: KerasTensor, settings: WeakNetwork | EmbeddingNetwork) -> KerasTensor:
    """A logit, and with attention units the gated score of Ilse, Tomczak and Welling (2018)."""
    # One mask for all tiles: separate masks would average out within a bag.
    features = layers.Dropout(settings.dropout, noise_shape=(1, features.shape[-1]))(features)
    logit = _logit_layer()(features)
    if not (units := settings.attention_units):
        return logit
    gated = layers.Multiply()([layers.Dense(units, each)(features) for each in ("tanh", "sigmoid")])
    # Zeros start training from the mean. A bias would cancel in the softmax.
    score = layers.Dense(1, use_bias=False, kernel_initializer="zeros", dtype="float32")(gated)
    return layers.Concatenate(dtype="float32")([logit, score])


def _logit_layer() -> layers.Dense:
    return layers.Dense(1, kernel_initializer="zeros", dtype="float32", name=LOGIT_LAYER)


def _mobilenet(tile: KerasTensor, settings: WeakNetwork) -> keras.Model:
    """Always with random weights: `start_mobilenet` loads any others, for training alone."""
    scale, offset = 1 / 127.5, -1
    if settings.pretrained:
        scale, offset = (1 / (255 * IMAGENET_SD)).tolist(), (-IMAGENET_MEAN / IMAGENET_SD).tolist()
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
