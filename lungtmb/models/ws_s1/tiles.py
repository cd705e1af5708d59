"""Trains WS-S1 on tiles from the work store."""

import gc
import shutil
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.learning.bags import Bags, fit_network, standardize_scores
from lungtmb.learning.pooling import Outputs
from lungtmb.learning.pretrained import start_mobilenet
from lungtmb.learning.runtime import restart_layer_names
from lungtmb.learning.saved import load_network
from lungtmb.learning.settings import HISTORY_FILE, WEIGHTS_FILE
from lungtmb.learning.windows import read_squares, sources
from lungtmb.models.weakly_supervised import LabelledCase
from lungtmb.models.ws_s1.model import WsS1Network, WsS1Settings, tile_corners
from lungtmb.models.ws_s1.network import build_network
from lungtmb.models.ws_s1.scoring import TileScorer, read_tiles
from lungtmb.slides.tiles import TiledSlide

MOST_HELD_BYTES = 200 * 10**6  # of a fit's tiles, which are then read once and kept in memory
NEGLIGIBLE_BYTES = 20 * 10**6  # not worth a search for garbage, which takes a third of a second


def train_network(cases: Sequence[LabelledCase], settings: WsS1Settings, weights: Path) -> None:
    """Trains one WS-S1, and saves it with the scale of its score set."""
    network, fitted = settings.network, weights.parent / "fit"
    tiles_of = partial(PixelTiles, network)

    @cache  # building is slow, so one network trains and scores, unless their precisions differ
    def built_at(_precision: str) -> keras.Model:
        return start_mobilenet(build_network(network), network.pretrained)

    def build() -> keras.Model:
        return built_at(keras.config.dtype_policy().name)

    name = f"WS-S1 on {len(cases)} cases"
    sizes = "`train_weak.bag_tiles` or `train_weak.fit.batch_size`"
    restart_layer_names()
    fit_network(name, cases, tiles_of, build, settings, fitted, size_settings=sizes)
    model = load_network(fitted / WEIGHTS_FILE, build)
    standardize_scores(model, [case.label for case in cases], tiles_of(cases), settings)
    model.save_weights(weights)
    shutil.copy(fitted / HISTORY_FILE, weights.parent)


class PixelTiles:
    """`CaseTiles` from the tile store."""

    def __init__(self, settings: WsS1Network, cases: Sequence[LabelledCase]) -> None:
        self._tile_px = settings.tile_px
        self._slides, self._places = _tile_places(cases, settings)
        self.counts = np.array([len(rows) for rows in self._places], np.int32)
        self._scorer = cache(TileScorer)

    def read(self, cases: tf.Tensor, tiles: tf.Tensor) -> tf.Tensor:
        first_tiles = (np.cumsum(self.counts) - self.counts).astype(np.int32)
        rows = tf.reshape(tf.gather(first_tiles, cases)[:, None] + tiles, [-1])
        return self._tiles_at(rows)

    def outputs(self, network: keras.Model, bags: Bags) -> Outputs:
        places = [of_case[bag] for of_case, bag in zip(self._places, bags, strict=True)]
        return self._scorer(network).outputs(self._slides, np.concatenate(places))

    @cached_property
    def _tiles_at(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """A function from tiles' numbers, counted over all the cases, to their pixels."""
        places, side_px = np.concatenate(self._places), self._tile_px
        size_bytes = len(places) * 3 * side_px**2
        with tf.init_scope(), tf.device("CPU"):  # so that no graph holds a copy
            if size_bytes <= MOST_HELD_BYTES:
                if size_bytes > NEGLIGIBLE_BYTES:
                    gc.collect()  # or the graphs of finished fits would keep their tiles
                pixels = tf.constant(read_tiles(self._slides, places, side_px))
                return partial(tf.gather, pixels)
            source, corners = sources(self._slides), tf.constant(places)
        return lambda rows: read_squares(source, tf.gather(corners, rows), side_px)


def _tile_places(
    cases: Sequence[LabelledCase], settings: WsS1Network
) -> tuple[list[TiledSlide], list[NDArray[np.int32]]]:
    """All the slides, and for each case its tiles as rows of slide number, y and x."""
    slides: list[TiledSlide] = []
    places = []
    for case in cases:
        numbered = enumerate(case.slides, start=len(slides))
        rows = [np.insert(tile_corners(slide, settings), 0, i, axis=1) for i, slide in numbered]
        places.append(np.concatenate(rows))
        slides += case.slides
    return slides, places
