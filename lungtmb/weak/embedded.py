"""Trains a network on tile embeddings for each fold, and scores cases with them."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.learning.runtime import arithmetic
from lungtmb.learning.saved import (
    Portable,
    load_network,
    member_files,
    save_members,
)
from lungtmb.learning.settings import ARCHITECTURE_FILE
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.parallel import map_training
from lungtmb.pipeline.store import cached
from lungtmb.slides.embeddings.store import Embeddings
from lungtmb.weak.bags import EmbeddedCase, content_key
from lungtmb.weak.folds import fit_fold
from lungtmb.weak.network import build_embedding_network
from lungtmb.weak.pooling import Outputs
from lungtmb.weak.settings import EmbeddingNetwork, EmbeddingSettings

BLOCK_TILES = 4096


def train_and_save(
    sets: Sequence[Sequence[EmbeddedCase]], settings: EmbeddingSettings, destination: Path
) -> None:
    """One network for each of `training_sets`, for `EmbeddingModels.load`."""
    encoder = sets[0][0].slides[0].encoder
    build = partial(build_embedding_network, settings.network, encoder.width)

    def fold_model(fold: int) -> Path:
        def train(folder: Path) -> None:
            name = f"Embeddings, fold {fold + 1} of {len(sets)}"
            fit_fold(name, fold, sets[fold], EmbeddedTiles, build, settings, folder)

        return cached("attention", (content_key(sets[fold]), settings, fold, arithmetic()), train)

    fits = map_training(fold_model, range(len(sets)), "Folds")
    network = settings.network.model_dump()
    save_members(fits, {"network": network, "encoder": encoder.model_dump()}, destination)


class EmbeddedTiles:
    """`CaseTiles` that stay on disk until a bag needs them."""

    def __init__(self, cases: Sequence[EmbeddedCase]) -> None:
        self._cases, self._width = cases, cases[0].slides[0].encoder.width
        self.counts = np.array([sum(s.tiles for s in case.slides) for case in cases], np.int32)
        self._scorer = cache(lambda network: _vector_scorer([network]))

    def read(self, cases: tf.Tensor, tiles: tf.Tensor) -> tf.Tensor:
        def bags(cases: NDArray[np.int32], tiles: NDArray[np.int32]) -> NDArray[np.float32]:
            return np.concatenate(list(map(self._vectors, cases, tiles)))

        vectors = tf.numpy_function(bags, [cases, tiles], tf.float32, stateful=False)
        return tf.ensure_shape(vectors, [tiles.shape.num_elements(), self._width])

    def outputs(self, network: keras.Model, case: int, tiles: NDArray[np.int64]) -> Outputs:
        return self._scorer(network)(self._vectors(case, tiles))

    def _vectors(self, case: int, tiles: NDArray[np.integer]) -> NDArray[np.float32]:
        """In the order of the files, which a bag does not mind and a disk prefers."""
        parts, tiles = [], np.sort(tiles)
        for slide in self._cases[case].slides:
            parts.append(slide.read(tiles[tiles < slide.tiles]))
            tiles = tiles[tiles >= slide.tiles] - slide.tiles
        return np.concatenate(parts)


class EmbeddingModels(Portable):
    def __init__(self, networks: Sequence[keras.Model]) -> None:
        self._score = _vector_scorer(networks)

    @classmethod
    def load(cls, folder: Path) -> "EmbeddingModels":
        saved = read_json(folder / ARCHITECTURE_FILE)
        settings, width = EmbeddingNetwork(**saved["network"]), saved["encoder"]["width"]
        build = partial(build_embedding_network, settings, width)
        networks = [load_network(file, build) for file in member_files(folder)]
        return cls(networks).rebuilt_by(cls.load, folder)

    def tile_outputs(self, slide: Embeddings) -> Outputs:
        blocks = (slice(start, start + BLOCK_TILES) for start in range(0, slide.tiles, BLOCK_TILES))
        return np.concatenate([self._score(slide.read(rows)) for rows in blocks])


def _vector_scorer(networks: Sequence[keras.Model]) -> Callable[[NDArray[np.float32]], Outputs]:
    compiled = tf.function(
        lambda vectors: tf.stack([network(vectors) for network in networks], axis=1),
        autograph=False,
    ).get_concrete_function(tf.TensorSpec(networks[0].input_shape, tf.float32))
    return lambda vectors: np.asarray(compiled(tf.constant(vectors)))
