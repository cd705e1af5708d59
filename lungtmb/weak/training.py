"""Trains WS-S1 on each of several sets of cases."""

import shutil
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from lungtmb.learning.pretrained import start_mobilenet, weights_file
from lungtmb.learning.runtime import arithmetic
from lungtmb.learning.saved import HISTORY_FILE, WEIGHTS_FILE, load_network
from lungtmb.learning.windows import read_squares, sources
from lungtmb.pipeline.parallel import map_training
from lungtmb.pipeline.store import cached
from lungtmb.weak.bags import LabelledCase, content_key, tile_places
from lungtmb.weak.folds import Bags, fit_network, standardize_scores
from lungtmb.weak.network import build_network
from lungtmb.weak.pooling import Outputs
from lungtmb.weak.scoring import tile_scorer
from lungtmb.weak.settings import WeakNetwork, WeakSettings


def train_networks(sets: Sequence[Sequence[LabelledCase]], settings: WeakSettings) -> list[Path]:
    """For each set of cases, the work-store folder of a WS-S1 that was trained on it."""
    network, own_settings = settings.network, settings.model_dump(exclude={"embeddings"})
    tiles_of = partial(PixelTiles, network)

    def build() -> keras.Model:
        return start_mobilenet(build_network(network), network.pretrained)

    def trained(number: int) -> Path:
        cases, name = sets[number], f"WS-S1, network {number + 1} of {len(sets)}"

        def train(folder: Path) -> None:
            fit_network(name, cases, tiles_of, build, settings, folder / "fit")
            model = load_network(folder / "fit" / WEIGHTS_FILE, partial(build_network, network))
            standardize_scores(model, [case.label for case in cases], tiles_of(cases), settings)
            model.save_weights(folder / WEIGHTS_FILE)
            shutil.copy(folder / "fit" / HISTORY_FILE, folder)

        return cached("weak", (content_key(cases), own_settings, arithmetic()), train)

    if network.pretrained:  # fetched and checked once, where there is a network
        weights_file(network.pretrained)
    return map_training(trained, range(len(sets)), "Networks")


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

    def outputs(self, network: keras.Model, bags: Bags) -> Outputs:
        places = [of_case[bag] for of_case, bag in zip(self._places, bags, strict=True)]
        return self._scorer(network)(self._slides, np.concatenate(places))
