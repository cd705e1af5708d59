"""Scores all of a case's tissue with the WS-S1 of each fold, and with the final one."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.learning.saved import (
    Portable,
    load_network,
    member_files,
    networks_key,
)
from lungtmb.learning.settings import ARCHITECTURE_FILE
from lungtmb.learning.windows import SOURCES_SPEC, Source, read_squares, sources
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.store import cached
from lungtmb.slides.tiles import TiledSlide
from lungtmb.weak.bags import tile_corners
from lungtmb.weak.network import build_network
from lungtmb.weak.pooling import Outputs, pooled_logits
from lungtmb.weak.settings import WeakNetwork

BATCH_PX = 2048**2

TileScorer = Callable[[Sequence[TiledSlide], NDArray[np.int32]], Outputs]


def tile_scorer(networks: Sequence[keras.Model]) -> TileScorer:
    """From slides and rows of slide number, y and x, to those tiles' outputs."""
    tile_px = networks[0].input_shape[1]
    batch_tiles = max(1, BATCH_PX // tile_px**2)

    def score_batch(source: Source, places: tf.Tensor) -> tf.Tensor:
        tiles = tf.cast(read_squares(source, places, tile_px), tf.float32)
        return tf.stack([network(tiles) for network in networks], axis=1)

    compiled = tf.function(score_batch, autograph=False).get_concrete_function(
        SOURCES_SPEC, tf.TensorSpec([None, 3], tf.int32)
    )

    def score(slides: Sequence[TiledSlide], places: NDArray[np.int32]) -> Outputs:
        source = sources(slides)
        scored = np.empty((len(places), len(networks), networks[0].output_shape[1]), np.float32)
        for start in range(0, len(places), batch_tiles):
            batch = places[start : start + batch_tiles]
            # TensorFlow's oneDNN kernels can take a hundred times longer for a batch of one.
            padded = np.resize(batch, (max(2, len(batch)), 3))
            scored[start : start + len(batch)] = compiled(source, tf.constant(padded))[: len(batch)]
        return scored

    return score


class FoldModels(Portable):
    def __init__(self, networks: Sequence[keras.Model], settings: WeakNetwork) -> None:
        self.settings = settings
        self._key, self._score = networks_key(networks), tile_scorer(networks)

    @classmethod
    def of(cls, weights: Sequence[Path], settings: WeakNetwork) -> "FoldModels":
        networks = [load_network(file, partial(build_network, settings)) for file in weights]
        return cls(networks, settings).rebuilt_by(cls.of, weights, settings)

    @classmethod
    def load(cls, folder: Path) -> "FoldModels":
        settings = WeakNetwork(**read_json(folder / ARCHITECTURE_FILE)["network"])
        return cls.of(member_files(folder), settings)

    def tile_outputs(self, slide: TiledSlide) -> Outputs:
        """In the order of `tile_corners`."""

        def write_outputs(folder: Path) -> None:
            places = np.insert(tile_corners(slide, self.settings), 0, 0, axis=1)
            np.save(folder / "outputs.npy", self._score([slide], places))

        folder = cached("tile_scores", (slide.key, self.settings, self._key), write_outputs)
        return np.asarray(np.load(folder / "outputs.npy"))

    def case_logits(self, slides: Sequence[TiledSlide]) -> list[float]:
        """One logit a network, or none at all if no tile holds enough tissue."""
        return pooled_logits([self.tile_outputs(slide) for slide in slides])
