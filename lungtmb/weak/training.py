"""Trains one WS-S1 for each fold, on the other folds' cases."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.learning.pretrained import start_mobilenet, weights_file
from lungtmb.learning.runtime import arithmetic
from lungtmb.learning.windows import read_squares, sources
from lungtmb.pipeline.parallel import map_training
from lungtmb.pipeline.store import cached
from lungtmb.weak.bags import LabelledCase, content_key, tile_places
from lungtmb.weak.folds import fit_fold
from lungtmb.weak.network import build_network
from lungtmb.weak.pooling import Outputs
from lungtmb.weak.scoring import tile_scorer
from lungtmb.weak.settings import WeakNetwork, WeakSettings


def train_folds(sets: Sequence[Sequence[LabelledCase]], settings: WeakSettings) -> list[Path]:
    """One work-store folder for each of `training_sets`."""
    network, own_settings = settings.network, settings.model_dump(exclude={"embeddings"})

    def build() -> keras.Model:
        return start_mobilenet(build_network(network), network.pretrained)

    def fold_model(fold: int) -> Path:
        def train(folder: Path) -> None:
            name, tiles_of = f"WS-S1 fold {fold + 1} of {len(sets)}", partial(PixelTiles, network)
            fit_fold(name, fold, sets[fold], tiles_of, build, settings, folder)

        return cached("weak", (content_key(sets[fold]), own_settings, fold, arithmetic()), train)

    if network.pretrained:  # fetched and checked once, where there is a network
        weights_file(network.pretrained)
    return map_training(fold_model, range(len(sets)), "Folds")


class PixelTiles:
    """`CaseTiles` from the tile store."""

    def __init__(self, settings: WeakNetwork, cases: Sequence[LabelledCase]) -> None:
        self._tile_px = settings.tile_px
        self._slides, self._places = tile_places(cases, settings)
        self.counts = np.array([len(rows) for rows in self._places], np.int32)
        self._source = sources(self._slides)
        self._all_places = tf.constant(np.concatenate(self._places))
        self._scorer = cache(lambda network: tile_scorer([network]))

    def read(self, cases: tf.Tensor, tiles: tf.Tensor) -> tf.Tensor:
        first_tiles = (np.cumsum(self.counts) - self.counts).astype(np.int32)
        rows = tf.reshape(tf.gather(first_tiles, cases)[:, None] + tiles, [-1])
        return read_squares(self._source, tf.gather(self._all_places, rows), self._tile_px)

    def outputs(self, network: keras.Model, case: int, tiles: NDArray[np.int64]) -> Outputs:
        return self._scorer(network)(self._slides, self._places[case][tiles])
