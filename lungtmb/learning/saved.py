"""Loads trained networks, and readies them for inference."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from lungtmb.learning.runtime import BUILDING, inference_precision


def load_network(weights: Path, build: Callable[[], keras.Model]) -> keras.Model:
    """The network of `build` with saved weights, at this machine's precision for inference."""
    with BUILDING, inference_precision():
        network = build()
    network.load_weights(weights)
    return network


def load_in_turn(files: Sequence[Path], build: Callable[[], keras.Model]) -> Iterator[keras.Model]:
    """One network, again and again, each time with the next file's weights. It is built once."""
    yield (network := load_network(files[0], build))
    for file in files[1:]:
        network.load_weights(file)
        yield network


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
        convolution = layers.Conv2D.from_config(
            layer.get_config() | {"use_bias": True, "kernel_initializer": "zeros"}
        )
        convolution.build(layer.input.shape)
        convolution.set_weights(folded_weights(layer, norm))
        return convolution

    return keras.models.clone_model(network, clone_function=replace)


def folded_weights(
    convolution: layers.Conv2D | layers.DepthwiseConv2D, norm: layers.BatchNormalization | None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The kernel and bias that do the work of a convolution and of any batch norm after it."""
    kernel = np.asarray(convolution.kernel)
    filters = (
        kernel.shape[2:] if isinstance(convolution, layers.DepthwiseConv2D) else kernel.shape[3:]
    )

    def array(weight: keras.Variable | None, otherwise: float = 0) -> NDArray[np.float32]:
        absent = np.full(np.prod(filters), otherwise, np.float32)
        return absent if weight is None else np.asarray(weight)

    bias = array(convolution.bias)
    if norm is None:
        return kernel, bias
    scale = array(norm.gamma, 1) / np.sqrt(array(norm.moving_variance) + norm.epsilon)
    shift = array(norm.beta) + (bias - array(norm.moving_mean)) * scale
    return kernel * scale.reshape(filters), shift
