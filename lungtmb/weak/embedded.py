"""The model on tile embeddings: a linear model of each case's mean vector, plus attention.

With a few hundred cases the linear model is hard to beat. Early stopping leaves the attention
networks near zero unless they find something, such as a few telling tiles that the mean drowns.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from lungtmb.learning.runtime import arithmetic
from lungtmb.learning.saved import (
    HISTORY_FILE,
    WEIGHTS_FILE,
    Portable,
    load_network,
    member_files,
    save_members,
)
from lungtmb.learning.settings import ARCHITECTURE_FILE
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.parallel import map_training
from lungtmb.pipeline.store import cached
from lungtmb.slides.embeddings.store import Embeddings
from lungtmb.weak.bags import EmbeddedCase, content_key
from lungtmb.weak.folds import Bags, fit_network, standardize_scores
from lungtmb.weak.network import (
    LOGIT_LAYER,
    build_embedding_network,
    join_embedding_model,
    rescale_logits,
)
from lungtmb.weak.pooling import Outputs, pooled_logits
from lungtmb.weak.settings import EmbeddingNetwork, EmbeddingSettings

BLOCK_TILES = 4096
NEUTRAL_TILES = 1  # of logit 0, which every case is scored as if it also had
# As a share of the mean variance. A number that is nearly constant in training could otherwise
# get a huge weight.
VARIANCE_FLOOR = 0.01


def train_and_save(
    sets: Sequence[Sequence[EmbeddedCase]], settings: EmbeddingSettings, destination: Path
) -> None:
    """Trains a model on each of `training_sets`, and saves all for `EmbeddingModels.load`."""
    save_members(train_models(sets, settings), architecture(sets[0][0], settings), destination)


def architecture(case: EmbeddedCase, settings: EmbeddingSettings) -> dict[str, Any]:
    """What is needed to build a model that was trained on cases like this one."""
    saved = settings.model_dump(include={"network", "replicas"})
    encoder = case.slides[0].encoder.model_dump()
    return saved | {"encoder": encoder, "neutral_tiles": NEUTRAL_TILES, "final": True}


def train_models(sets: Sequence[Sequence[EmbeddedCase]], settings: EmbeddingSettings) -> list[Path]:
    """For each set of cases, the work-store folder of a model that was trained on it."""

    def trained(number: int) -> Path:
        def train(folder: Path) -> None:
            _train(f"Embeddings, model {number + 1} of {len(sets)}", sets[number], settings, folder)

        return cached("attention", (content_key(sets[number]), settings, arithmetic()), train)

    return map_training(trained, range(len(sets)), "Models")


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


def _train(
    name: str, cases: Sequence[EmbeddedCase], settings: EmbeddingSettings, folder: Path
) -> None:
    build = partial(build_embedding_network, settings.network, cases[0].slides[0].encoder.width)
    replicas, histories = [], []
    for replica in range(settings.replicas):
        own = folder / str(replica)
        fit_network(name, cases, EmbeddedTiles, build, settings, own, replica)
        replicas.append(load_network(own / WEIGHTS_FILE, build))
        rescale_logits(replicas[-1], 0, settings.replicas)  # so that their sum is their mean
        histories.append(read_frame(own / HISTORY_FILE).assign(replica=replica))
    model, labels = join_embedding_model(replicas), [case.label for case in cases]
    means = np.array([_mean_vector(case.slides) for case in cases])
    model.get_layer(LOGIT_LAYER).set_weights(fit_linear(means, labels, settings.inverse_penalty))
    standardize_scores(model, labels, EmbeddedTiles(cases), settings)
    model.save_weights(folder / WEIGHTS_FILE)
    write_frame(folder / HISTORY_FILE, pd.concat(histories))


def _mean_vector(slides: Sequence[Embeddings]) -> NDArray[np.float64]:
    means, tiles = [slide.mean() for slide in slides], [slide.tiles for slide in slides]
    return np.asarray(np.average(means, axis=0, weights=tiles))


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


class EmbeddingModels(Portable):
    """Trained models on embeddings, which score each slide together."""

    def __init__(self, models: Sequence[keras.Model], neutral_tiles: int) -> None:
        self._score, self._neutral_tiles = _vector_scorer(models), neutral_tiles

    @classmethod
    def of(cls, weights: Sequence[Path], saved: dict[str, Any]) -> "EmbeddingModels":
        """`saved` is their `architecture`. One without replicas is of bare attention networks."""
        settings, width = EmbeddingNetwork(**saved["network"]), saved["encoder"]["width"]

        def build() -> keras.Model:
            network = partial(build_embedding_network, settings, width)
            replicas = [network() for _ in range(saved.get("replicas", 0))]
            return join_embedding_model(replicas) if replicas else network()

        models = [load_network(file, build) for file in weights]
        return cls(models, saved.get("neutral_tiles", 0)).rebuilt_by(cls.of, weights, saved)

    @classmethod
    def load(cls, folder: Path) -> "EmbeddingModels":
        return cls.of(member_files(folder), read_json(folder / ARCHITECTURE_FILE))

    def case_logits(self, slides: Sequence[Embeddings]) -> list[float]:
        """One logit a model."""
        return self.pooled([self.tile_outputs(slide) for slide in slides])

    def pooled(self, slides: Sequence[Outputs]) -> list[float]:
        """A case's logits from its `tile_outputs`. Few tiles are weak evidence, and count less."""
        tiles = sum(map(len, slides))
        return [logit * tiles / (tiles + self._neutral_tiles) for logit in pooled_logits(slides)]

    def tile_outputs(self, slide: Embeddings) -> Outputs:
        blocks = (slice(start, start + BLOCK_TILES) for start in range(0, slide.tiles, BLOCK_TILES))
        return np.concatenate([self._score(slide.read(rows)) for rows in blocks])


def _vector_scorer(networks: Sequence[keras.Model]) -> Callable[[NDArray[np.float32]], Outputs]:
    compiled = tf.function(
        lambda vectors: tf.stack([network(vectors) for network in networks], axis=1),
        autograph=False,
    ).get_concrete_function(tf.TensorSpec(networks[0].input_shape, tf.float32))
    return lambda vectors: np.asarray(compiled(tf.constant(vectors)))
