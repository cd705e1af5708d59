"""Trains a model on bags of tiles, be they pixels or embeddings, and sets the scale of its score.

Each fold's model and the final one come from the same steps, so their scores can be pooled.
"""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.learning.bag_layers import bag_cross_entropy, rescale_logits
from lungtmb.learning.batches import Sampler, random_indices
from lungtmb.learning.fit import EarlyStopping, Task, fit
from lungtmb.learning.pooling import Outputs, pooled_logits
from lungtmb.learning.settings import BagSettings

Bags = Sequence[NDArray[np.int64]]  # for each case, the numbers of some of its tiles


class CaseTiles(Protocol):
    """The tiles of some cases. Each case's are numbered from 0, across its slides."""

    counts: NDArray[np.int32]

    def read(self, cases: tf.Tensor, tiles: tf.Tensor) -> tf.Tensor:
        """The network's inputs, bag after bag, given a case and a row of tile numbers a bag."""

    def outputs(self, network: keras.Model, bags: Bags) -> Outputs:
        """The network's outputs, bag after bag."""


class _Labelled(Protocol):
    """A case with its label."""

    @property
    def label(self) -> bool: ...


_Case = TypeVar("_Case", bound=_Labelled)


def fit_network(
    name: str,
    cases: Sequence[_Case],
    tiles_of: Callable[[Sequence[_Case]], CaseTiles],
    build: Callable[[], keras.Model],
    settings: BagSettings,
    folder: Path,
    replica: int = 0,
    size_settings: str = "its `bag_tiles` or `fit.batch_size`",
) -> None:
    """Trains one network into `folder`. Each replica stops early on another part of `cases`.

    `size_settings` names what to lower if a step runs out of memory.
    """
    # Other cases get another seed. A fold's number would do too, but then two folds of nested
    # cross-validation could not share the model that both need.
    member = zlib.crc32(bytes(case.label for case in cases))
    training, validation = _hold_back(cases, settings, member, replica)
    labels, held_back = np.array([case.label for case in validation]), tiles_of(validation)

    def validation_loss(network: keras.Model) -> float:
        logits = _logits(network, held_back, settings)
        losses = np.logaddexp(0, np.where(labels, -logits, logits))
        return float(losses[labels].mean() + losses[~labels].mean()) / 2

    sample = balanced_bags([case.label for case in training], tiles_of(training), settings)
    stopping = EarlyStopping(validation_loss, settings.patience_rounds)
    folder.mkdir(exist_ok=True)
    task = Task(name, member + replica, build, sample, bag_cross_entropy, stopping, size_settings)
    fit(task, settings.fit, folder)


def standardize_scores(
    model: keras.Model, labels: Sequence[bool], tiles: CaseTiles, settings: BagSettings
) -> None:
    """Rescales a model, so that over its training cases 0 parts the classes and the SD is 1.

    As trained, a model that stopped early gives nearly one score to all and a later one spreads
    them widely. Pooled over folds, such scores would rank the folds more than the cases.
    """
    logits, high = _logits(model, tiles, settings), np.array(labels)
    midpoint = (logits[high].mean() + logits[~high].mean()) / 2
    rescale_logits(model, float(midpoint), float(logits.std()) or 1.0)


def balanced_bags(case_labels: Sequence[bool], tiles: CaseTiles, settings: BagSettings) -> Sampler:
    """Bags of alternating class, each of tiles drawn uniformly from one random case."""
    low_first = np.argsort(case_labels, kind="stable").astype(np.int32)
    bags = settings.fit.batch_size
    labels = np.arange(bags, dtype=np.int32) % 2
    case_counts = np.bincount(case_labels).astype(np.int32)
    # Where cases have few tiles, a larger bag would only repeat them.
    bag_tiles = min(settings.bag_tiles, int(np.quantile(tiles.counts, 0.9, method="higher")))

    def sample(key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        keys = tf.random.split(key)
        place = labels * case_counts[0] + random_indices(keys[0], [bags], case_counts[labels])
        cases = tf.gather(low_first, place)
        chosen = random_indices(keys[1], [bags, bag_tiles], tf.gather(tiles.counts, cases)[:, None])
        return tiles.read(cases, chosen), tf.cast(labels, tf.float32)

    return sample


def _hold_back(
    cases: Sequence[_Case], settings: BagSettings, member: int, replica: int
) -> tuple[list[_Case], list[_Case]]:
    """Cases for training and cases for early stopping, with both classes in each."""
    rng = np.random.default_rng([settings.fit.seed, member])
    training, validation = [], []
    for label in (False, True):
        shuffled = [cases[i] for i in rng.permutation(len(cases)) if cases[i].label == label]
        held = max(1, round(settings.validation_share * len(shuffled)))
        shuffled = [shuffled[i] for i in np.roll(range(len(shuffled)), -replica * held)]
        validation += shuffled[:held]
        training += shuffled[held:]
    return training, validation


def _logits(network: keras.Model, tiles: CaseTiles, settings: BagSettings) -> NDArray[np.float64]:
    """Each case's logit from a sample of its tiles, which is the same at every call."""
    rng = np.random.default_rng(settings.fit.seed)
    bags = [rng.permutation(int(n))[: settings.validation_tiles].copy() for n in tiles.counts]
    by_case = np.split(tiles.outputs(network, bags), np.cumsum([len(bag) for bag in bags])[:-1])
    return np.array([pooled_logits([outputs])[0] for outputs in by_case])
