"""The model on tile embeddings: a linear model of each case's mean vector, plus attention.

With a few hundred cases the linear model is hard to beat. Early stopping leaves the attention
networks near zero unless they find something, such as a few telling tiles that the mean drowns.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from lungtmb.learning.bag_layers import LOGIT_LAYER, logit_layer, rescale_logits, tile_head
from lungtmb.learning.bags import Bags, fit_network, standardize_scores
from lungtmb.learning.pooling import ATTENTION, Outputs
from lungtmb.learning.saved import load_network
from lungtmb.learning.settings import HISTORY_FILE, WEIGHTS_FILE
from lungtmb.models.embeddings.model import (
    EmbeddingArchitecture,
    EmbeddingNetwork,
    EmbeddingSettings,
)
from lungtmb.models.weakly_supervised import LabelledCase
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.slides.embeddings.store import Embeddings

BLOCK_TILES = 4096
# As a share of the mean variance. A number that is nearly constant in training could otherwise
# get a huge weight.
VARIANCE_FLOOR = 0.01


def fit_linear(
    means: NDArray[np.float64], labels: Sequence[bool], inverse_penalty: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The kernel and bias of a ridge logistic regression on the standardised `means`."""
    scaler = StandardScaler().fit(means)
    scales = np.sqrt(scaler.var_ + VARIANCE_FLOOR * (scaler.var_.mean() or 1))
    # Divided by the width, one penalty allows the same spread of logits with any encoder.
    regression = LogisticRegression(C=inverse_penalty / means.shape[1], tol=1e-6, max_iter=10_000)
    regression.fit((means - scaler.mean_) / scales, labels)
    kernel = (regression.coef_ / scales).T
    return kernel, regression.intercept_ - scaler.mean_ @ kernel


def train_model(cases: Sequence[LabelledCase], settings: EmbeddingSettings, weights: Path) -> None:
    """Trains the attention networks and the linear model, and saves them as one model.

    Vectors of whole slides leave nothing to attend to, and get the linear model alone.
    """
    name, folder = f"Embeddings of {len(cases)} cases", weights.parent
    encoder = cases[0].slides[0].encoder
    build = partial(build_embedding_network, settings.network, encoder.width)
    replicas, histories = [], []
    for replica in range(0 if encoder.whole_slide else settings.replicas):
        own = folder / str(replica)
        sizes = "`train_weak.embeddings.bag_tiles`"
        fit_network(name, cases, EmbeddedTiles, build, settings, own, replica, sizes)
        replicas.append(load_network(own / WEIGHTS_FILE, build))
        rescale_logits(replicas[-1], 0, settings.replicas)  # so that their sum is their mean
        histories.append(read_frame(own / HISTORY_FILE).assign(replica=replica))
    model, labels = join_embedding_model(replicas, encoder.width), [case.label for case in cases]
    means = np.array([_mean_vector(case.slides) for case in cases])
    model.get_layer(LOGIT_LAYER).set_weights(fit_linear(means, labels, settings.inverse_penalty))
    standardize_scores(model, labels, EmbeddedTiles(cases), settings)
    model.save_weights(weights)
    if histories:
        write_frame(folder / HISTORY_FILE, pd.concat(histories))


def _mean_vector(slides: Sequence[Embeddings]) -> NDArray[np.float64]:
    means, tiles = [slide.mean() for slide in slides], [slide.tiles for slide in slides]
    return np.asarray(np.average(means, axis=0, weights=tiles))


class EmbeddedTiles:
    """`CaseTiles` of embeddings, which stay on disk until a bag needs them."""

    def __init__(self, cases: Sequence[LabelledCase]) -> None:
        self._cases, self._width = cases, cases[0].slides[0].encoder.width
        self.counts = np.array([sum(s.tiles for s in case.slides) for case in cases], np.int32)
        self._scorer = cache(lambda network: _vector_scorer([network]))

    def read(self, cases: tf.Tensor, tiles: tf.Tensor) -> tf.Tensor:
        def bags(cases: NDArray[np.int32], tiles: NDArray[np.int32]) -> NDArray[np.float32]:
            return np.concatenate(list(map(self._vectors, cases, tiles)))

        vectors = tf.numpy_function(bags, [cases, tiles], tf.float32, stateful=False)
        return tf.ensure_shape(vectors, [tiles.shape.num_elements(), self._width])

    def outputs(self, network: keras.Model, bags: Bags) -> Outputs:
        return np.concatenate(list(map(self._scorer(network), self._blocks(bags))))

    def _blocks(self, bags: Bags) -> Iterator[NDArray[np.float32]]:
        """The bags' vectors, with small bags joined: a call costs more than their arithmetic."""
        block_of = np.cumsum([len(bag) for bag in bags]) // BLOCK_TILES
        for block in np.unique(block_of):
            cases = np.flatnonzero(block_of == block).tolist()
            yield np.concatenate([self._vectors(case, bags[case]) for case in cases])

    def _vectors(self, case: int, tiles: NDArray[np.integer]) -> NDArray[np.float32]:
        """In the order of the files, which a bag does not mind and a disk prefers."""
        parts, tiles = [], np.sort(tiles)
        for slide in self._cases[case].slides:
            parts.append(slide.read(tiles[tiles < slide.tiles]))
            tiles = tiles[tiles >= slide.tiles] - slide.tiles
        return np.concatenate(parts)


def slide_scorer(
    weights: Sequence[Path], saved: EmbeddingArchitecture
) -> Callable[[Embeddings], Outputs]:
    """A function from a slide to each trained model's outputs for each of its tiles."""

    def build() -> keras.Model:
        network = partial(build_embedding_network, saved.network, saved.encoder.width)
        if not (saved.replicas or saved.encoder.whole_slide):
            return network()
        return join_embedding_model([network() for _ in range(saved.replicas)], saved.encoder.width)

    score = _vector_scorer([load_network(file, build) for file in weights])

    def tile_outputs(slide: Embeddings) -> Outputs:
        blocks = (slice(start, start + BLOCK_TILES) for start in range(0, slide.tiles, BLOCK_TILES))
        return np.concatenate([score(slide.read(rows)) for rows in blocks])

    return tile_outputs


def _vector_scorer(networks: Sequence[keras.Model]) -> Callable[[NDArray[np.float32]], Outputs]:
    compiled = tf.function(
        lambda vectors: tf.stack([network(vectors) for network in networks], axis=1),
        autograph=False,
    ).get_concrete_function(tf.TensorSpec(networks[0].input_shape, tf.float32))
    return lambda vectors: np.asarray(compiled(tf.constant(vectors)))


def build_embedding_network(settings: EmbeddingNetwork, width: int) -> keras.Model:
    """One attention network, from a tile's embedding of `width` numbers to its outputs."""
    vector = keras.Input((width,))
    # Encoders differ widely in scale, and one learning rate has to suit them all.
    scaled = layers.LayerNormalization(center=False, scale=False, epsilon=1e-12, dtype="float32")
    features = layers.Dense(settings.hidden_units, "relu")(scaled(vector))
    return keras.Model(vector, tile_head(features, settings.dropout, settings.attention_units))


def join_embedding_model(replicas: Sequence[keras.Model], width: int) -> keras.Model:
    """The model on embeddings: these networks beside a linear layer of zeros, as one sum."""
    vector = keras.Input((width,))
    parts = [*(replica(vector) for replica in replicas), logit_layer()(vector)]
    if not replicas:
        return keras.Model(vector, parts[0])
    has_attention = parts[0].shape[-1] > ATTENTION
    joining = layers.Concatenate if has_attention else layers.Add
    return keras.Model(vector, joining(dtype="float32")(parts))
