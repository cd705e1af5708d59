"""Trains the replicas of LungCNN-Histo on windows, each with a whole grid of labels."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.learning.batches import Sampler, random_indices
from lungtmb.learning.fit import Task, fit
from lungtmb.learning.pretrained import start_inception, start_mobilenet, weights_file
from lungtmb.learning.runtime import fits_at_once, numeric_environment, restart_layer_names
from lungtmb.learning.settings import WEIGHTS_FILE
from lungtmb.learning.windows import read_squares, sources, unpacked
from lungtmb.models.histology.borrowed import StartingWeights
from lungtmb.models.histology.calibration import renumbered
from lungtmb.models.histology.network import (
    build_network,
    labelled_cross_entropy,
    margin_px,
    window_px,
)
from lungtmb.models.histology.settings import HistologyNetwork, HistologySettings
from lungtmb.pipeline.files import array_digest
from lungtmb.pipeline.parallel import map_training
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations.labels import UNLABELLED, Labels, annotated_classes
from lungtmb.slides.settings import PATCH_PX
from lungtmb.slides.tiles import TiledSlide

MOST_ANCHORS_PER_CLASS = 100_000


class Windows(NamedTuple):
    """The size of the training windows, and how they are drawn."""

    context_px: int
    patches: int  # labelled, along a side
    batch_size: int
    class_balance: float
    seed: int

    @property
    def reach_px(self) -> int:
        """How far from a labelled patch a window can read."""
        return window_px(self.patches, self.context_px) // 2 + 2 * PATCH_PX

    @classmethod
    def of_replicas(cls, settings: HistologySettings) -> "Windows":
        """The windows on which the replicas train."""
        context_px, fit = settings.network.context_px, settings.fit
        return cls(
            context_px, settings.window_cells, fit.batch_size, settings.class_balance, fit.seed
        )


def train_replicas(
    slides: Sequence[TiledSlide],
    labels: Sequence[Labels],
    settings: HistologySettings,
    start: StartingWeights | None = None,
) -> list[Path]:
    """The file of each replica's weights, in the work store."""
    started_from = start and (start.sha256, start.study_classes)
    data = [slide.key for slide in slides], array_digest(labels), started_from
    recipe = settings.model_dump(exclude={"replicas": True, "network": {"orientations", "probe"}})

    def replica(member: int) -> Path:
        build = partial(untrained_replica, settings.network, labels, start, member)

        def train(folder: Path) -> None:
            name = f"LungCNN-Histo replica {member + 1} of {settings.replicas}"
            sample = window_sampler(slides, labels, Windows.of_replicas(settings))
            sizes = "`train_histology.fit.batch_size` or `train_histology.window_cells`"
            task = Task(name, member, build, sample, labelled_cross_entropy, size_settings=sizes)
            restart_layer_names()
            fit(task, settings.fit, folder)

        return (
            cached("histology", (data, recipe, member, numeric_environment()), train) / WEIGHTS_FILE
        )

    if settings.network.pretrained:  # fetched and checked once, where there is a network
        weights_file(settings.network.pretrained)
    side_px = window_px(settings.window_cells, settings.network.context_px)
    at_once = fits_at_once(settings.fit.batch_size * side_px**2, settings.network.width)
    return map_training(replica, range(settings.replicas), "Replicas", at_once)


def untrained_replica(
    settings: HistologyNetwork, labels: Sequence[Labels], start: StartingWeights | None, member: int
) -> keras.Model:
    """A replica for the annotated classes, with random, pretrained or borrowed weights.

    Borrowed replicas are dealt out in turn. A class keeps the output that bore its name there, and
    one that is new starts from zero.
    """
    classes = annotated_classes(labels)
    network = build_network(settings, len(classes))
    if not start:
        started = start_mobilenet if settings.backbone == "MobileNetV2" else start_inception
        return started(network, settings.pretrained)
    borrowed = build_network(settings, len(start.classes))
    borrowed.load_weights(start.replicas[member % len(start.replicas)])
    *body, kernel, bias = borrowed.get_weights()
    theirs = renumbered(np.array(classes), start.study_classes, start.classes)
    network.set_weights([*body, *(part[..., theirs] * (theirs >= 0) for part in (kernel, bias))])
    return network


def window_sampler(
    slides: Sequence[TiledSlide], labels: Sequence[Labels], windows: Windows
) -> Sampler:
    """A sampler that picks a class, then a patch of that class, and centres a window on it.

    Labels come out as positions in `annotated_classes`.
    """
    context_px, patches, classes = windows.context_px, windows.patches, annotated_classes(labels)
    reach_px = windows.reach_px
    pairs = zip(slides, labels, strict=True)
    source = sources([unpacked(slide, grid != UNLABELLED, reach_px) for slide, grid in pairs])
    anchors = tf.constant(_anchors(labels, classes, windows.class_balance, windows.seed))
    # All grids lie end to end, each with an unlabelled border that no window can cross.
    padded = [np.pad(grid, patches, constant_values=UNLABELLED) for grid in labels]
    flat = tf.constant(np.concatenate([grid.ravel() for grid in padded]))
    starts = tf.constant(np.cumsum([0, *(grid.size for grid in padded)]), tf.int64)
    widths = tf.constant([grid.shape[1] for grid in padded], tf.int64)
    position_of = np.full(max(classes) + 2, UNLABELLED, np.int32)
    position_of[np.add(classes, 1)] = range(len(classes))

    def sample(key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        picks = tf.gather(anchors, random_indices(key, [windows.batch_size], len(anchors)))
        slide, corner = picks[:, 0], picks[:, 1:] - patches // 2
        places = tf.concat([picks[:, :1], corner * PATCH_PX - margin_px(context_px)], axis=1)
        images = read_squares(source, places, window_px(patches, context_px))

        span = tf.cast(corner[..., None] + patches + tf.range(patches), tf.int64)
        row_starts = (
            tf.gather(starts, slide)[:, None] + span[:, 0] * tf.gather(widths, slide)[:, None]
        )
        grids = tf.gather(flat, row_starts[..., None] + span[:, None, 1])
        return images, tf.gather(position_of, tf.cast(grids, tf.int32) + 1)

    return sample


def _anchors(
    labels: Sequence[Labels], classes: list[int], balance: float, seed: int
) -> NDArray[np.int32]:
    """Rows of slide, row and column. Balance 1 gives each class as many; 0 follows their areas."""
    rng = np.random.default_rng(seed)
    anchors = []
    by_class = np.array([[np.count_nonzero(grid == index) for grid in labels] for index in classes])
    largest = by_class.sum(axis=1).max()
    for index, areas in zip(classes, by_class, strict=True):
        total = math.ceil(MOST_ANCHORS_PER_CLASS * (areas.sum() / largest) ** (1 - balance))
        counts = rng.multinomial(total, areas / areas.sum())
        for slide in np.flatnonzero(counts).tolist():
            picked = rng.choice(np.argwhere(labels[slide] == index), counts[slide])
            anchors.append(np.insert(picked, 0, slide, axis=1))
    return np.concatenate(anchors).astype(np.int32)
