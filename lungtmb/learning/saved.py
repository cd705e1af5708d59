"""Loads trained networks, and readies them for inference."""

from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers

from lungtmb.learning.runtime import inference_precision, numeric_environment
from lungtmb.pipeline.files import array_digest


def load_network(weights: Path, build: Callable[[], keras.Model]) -> keras.Model:
    """The network of `build` with saved weights, at this machine's precision for inference."""
    with inference_precision():
        network = build()
    network.load_weights(weights)
    return network


def networks_key(networks: Sequence[keras.Model]) -> object:
    """What identifies trained networks in the work store: their weights and where they run.

    It digests the arrays, since two saves of one network may differ in their bytes.
    """
    return array_digest(
        w for network in networks for w in network.get_weights()
    ), numeric_environment()


def folded(network: keras.Model) -> keras.Model:
    """A faster network for inference, with each batch norm folded into its convolution.

    Each batch norm must follow a `Conv2D` that has no bias.
    """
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
