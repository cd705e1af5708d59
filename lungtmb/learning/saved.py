"""Loads trained networks for inference."""

from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers

from lungtmb.learning.runtime import arithmetic, inference_precision
from lungtmb.pipeline.files import array_digest


def load_network(weights: Path, build: Callable[[], keras.Model]) -> keras.Model:
    """Built anew, so that its precision suits this machine and not the one that trained it."""
    with inference_precision():
        network = build()
    network.load_weights(weights)
    return network


def networks_key(networks: Sequence[keras.Model]) -> object:
    """Digests the arrays, since two saves of one network may differ in their bytes."""
    return array_digest(w for network in networks for w in network.get_weights()), arithmetic()


def folded(network: keras.Model) -> keras.Model:
    """The same function. Each normalisation must follow a `Conv2D` that has no bias."""
    norms = {
        id(layer.input): layer
        for layer in network.layers
        if isinstance(layer, layers.BatchNormalization)
    }

    def replace(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, layers.BatchNormalization):
            return layers.Identity(dtype=layer.dtype_policy)
        norm = norms.get(id(layer.output))
        if norm is None:
            return layer
        gamma, beta, mean, variance = norm.get_weights()
        scale = gamma / np.sqrt(variance + norm.epsilon)
        convolution = layers.Conv2D.from_config(
            layer.get_config() | {"use_bias": True, "kernel_initializer": "zeros"}
        )
        convolution.build(layer.input.shape)
        convolution.set_weights([layer.get_weights()[0] * scale, beta - mean * scale])
        return convolution

    return keras.models.clone_model(network, clone_function=replace)
