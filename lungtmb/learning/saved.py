"""Loads trained networks for inference."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import keras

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
