"""Networks for bags of tiles: features of each tile, their pooling, and one dense layer.

The dense layer is linear, so it is applied to each tile before they are pooled. The bag's
score is the same, and every tile gets a score of its own.
"""

import keras
from keras import KerasTensor, layers, ops

from lungtmb.learning.pooling import ATTENTION, LOGIT

LOGIT_LAYER = "logit"


def tile_head(features: KerasTensor, dropout: float, attention_units: int) -> KerasTensor:
    """A tile's logit and, with attention units, its attention score.

    The score is the gated one of Ilse, Tomczak and Welling (2018).
    """
    # One mask for all tiles: separate masks would average out within a bag.
    features = layers.Dropout(dropout, noise_shape=(1, features.shape[-1]))(features)
    logit = logit_layer()(features)
    if not attention_units:
        return logit
    gates = [layers.Dense(attention_units, each)(features) for each in ("tanh", "sigmoid")]
    gated = layers.Multiply()(gates)
    # Zeros start training from the mean. A bias would cancel in the softmax.
    score = layers.Dense(1, use_bias=False, kernel_initializer="zeros", dtype="float32")(gated)
    return layers.Concatenate(dtype="float32")([logit, score])


def logit_layer() -> layers.Dense:
    """The dense layer that gives a tile's logit, under the name that `rescale_logits` seeks."""
    return layers.Dense(1, kernel_initializer="zeros", dtype="float32", name=LOGIT_LAYER)


def bag_cross_entropy(labels: KerasTensor, outputs: KerasTensor) -> KerasTensor:
    """The mean binary cross-entropy of the bags' pooled logits.

    `outputs` holds the first bag's tiles, then the second's, and so on.
    """
    bags = ops.reshape(outputs, (labels.shape[0], -1, outputs.shape[-1]))
    if bags.shape[-1] > ATTENTION:
        logits = ops.sum(ops.softmax(bags[..., ATTENTION], axis=1) * bags[..., LOGIT], axis=1)
    else:
        logits = ops.mean(bags[..., LOGIT], axis=1)
    return ops.mean(ops.binary_crossentropy(labels, logits, from_logits=True))


def rescale_logits(model: keras.Model, center: float, spread: float) -> None:
    """Changes the model's weights, so that a logit x becomes (x - center) / spread."""
    for network in [model, *(layer for layer in model.layers if isinstance(layer, keras.Model))]:
        kernel, bias = network.get_layer(LOGIT_LAYER).get_weights()
        shift = center if network is model else 0
        network.get_layer(LOGIT_LAYER).set_weights([kernel / spread, (bias - shift) / spread])
