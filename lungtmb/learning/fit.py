"""The training loop of every network. An interrupted fit resumes to the very same weights."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.errors import DivergedError
from lungtmb.learning.augmentation import augmented
from lungtmb.learning.batches import Sampler, batches
from lungtmb.learning.device import explaining_memory_errors, require_gpu
from lungtmb.learning.memory import fused, lean, work_of_step
from lungtmb.learning.optimizer import Optimizer
from lungtmb.learning.runtime import BUILDING, configure, repeatable, seed_keras
from lungtmb.learning.settings import HISTORY_FILE, WEIGHTS_FILE, FitSettings
from lungtmb.learning.watching import LossLog
from lungtmb.pipeline.files import replacing
from lungtmb.pipeline.frames import write_frame
from lungtmb.pipeline.parallel import with_progress

# A step with more activations than this, which take about 1 GB, trades time for memory.
MOST_PLAIN_ACTIVATIONS = 10**8


@dataclass
class _Progress:
    history: list[dict[str, float]]  # one row a finished round
    best_weights: list[NDArray[Any]]


@dataclass(frozen=True)
class EarlyStopping:
    """Ends a fit once the validation loss has not improved for `patience_rounds`."""

    validation_loss: Callable[[keras.Model], float]
    patience_rounds: int

    def best_round(self, progress: _Progress) -> int:
        """The round with the lowest validation loss, counted from 1."""
        return int(np.argmin([row["validation_loss"] for row in progress.history])) + 1

    def is_due(self, progress: _Progress) -> bool:
        """Whether the patience has run out."""
        rounds = len(progress.history)
        return rounds > 0 and rounds - self.best_round(progress) >= self.patience_rounds


@dataclass(frozen=True)
class Task:
    """What to learn. `member` tells apart the replicas or folds that share one seed."""

    name: str
    member: int
    build: Callable[[], keras.Model]
    sample: Sampler
    loss: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # of targets and logits
    stopping: EarlyStopping | None = None
    size_settings: str = "its `fit.batch_size`"  # what to lower if a step runs out of memory


def fit(task: Task, settings: FitSettings, folder: Path) -> None:
    """Trains a network, and leaves its weights and `history.csv` in `folder`.

    Each round ends in a checkpoint, from which a later call resumes. Raises `DivergedError` if
    the loss stops being a number, and `LungtmbError` if it lacks the GPU or memory that it needs.
    """
    if (folder / HISTORY_FILE).exists():  # finished, but killed before it was filed
        return
    configure()
    with explaining_memory_errors(task.name, f"lower {task.size_settings} in params.yaml"):
        trainer = Trainer(task, settings)
        require_gpu(task.name, trainer.flop)
        with closing(LossLog(task.name, folder)) as log:
            _train(trainer, folder, log)


class Trainer:
    """A task's network and optimiser.

    `step(*batch)` trains on a batch and returns its loss. `flop` counts the floating-point
    operations of all the steps that the settings ask for.
    """

    def __init__(self, task: Task, settings: FitSettings) -> None:
        self.task, self.settings = task, settings
        self.seed = int(np.random.default_rng([settings.seed, task.member]).integers(2**31))
        with BUILDING:
            seed_keras(self.seed)
            self.network = task.build()
        self.optimizer = Optimizer(self.network, settings)
        self.step = repeatable(self._step)
        self._batch_statistics = repeatable(self._measure_batch)
        self._statistics = []
        for layer in self.network.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0  # so it holds the latest batch's statistics alone
                self._statistics += [layer.moving_mean, layer.moving_variance]
        # Steps below zero are never trained on.
        self._normalization_batches = batches(
            task.sample, self.seed, -settings.normalization_batches, 0
        )
        self._training_pass = fused(self.network)
        images = self._normalization_batches.element_spec[0]
        work = work_of_step(self._batch_statistics.graph(images))
        self.flop = work.flop * settings.rounds * settings.steps_per_round
        if work.activations > MOST_PLAIN_ACTIVATIONS:
            self._training_pass = lean(self.network)
            self._batch_statistics = repeatable(self._measure_batch)

    def renormalize(self) -> None:
        """Measures batch-norm statistics afresh, as a moving average lags behind the weights."""
        if not self._statistics:
            return
        measured = [self._batch_statistics(images) for images, *_ in self._normalization_batches]
        for variable, values in zip(self._statistics, zip(*measured, strict=True), strict=True):
            variable.assign(np.mean(values, axis=0))

    def _measure_batch(self, images: tf.Tensor) -> list[tf.Tensor]:
        self._training_pass(tf.cast(images, tf.float32))
        return [tf.identity(variable.value) for variable in self._statistics]

    def _step(self, images: tf.Tensor, targets: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        if limits := self.settings.perturbation:  # embeddings have none
            images, targets = augmented(images, targets, key, limits)
        return self.optimizer.minimize(lambda: self.task.loss(targets, self._training_pass(images)))


def _train(trainer: Trainer, folder: Path, log: LossLog) -> None:
    task, settings, stopping = trainer.task, trainer.settings, trainer.task.stopping
    checkpoint = folder / "checkpoint.npz"
    variables = trainer.network.variables + trainer.optimizer.variables
    progress = _load_checkpoint(checkpoint, variables) if checkpoint.exists() else _Progress([], [])

    per_round = settings.steps_per_round
    first, last = len(progress.history) * per_round, settings.rounds * per_round
    stream = with_progress(
        batches(task.sample, trainer.seed, first, last),
        last - first,
        f"{task.name} ({configure()})",
        note=log.note,
    )
    losses = []
    for step, batch in enumerate(stream, start=first + 1):
        if stopping and stopping.is_due(progress):
            break
        losses.append(trainer.step(*batch).numpy())
        log.add_step(step, float(losses[-1]))
        if step % per_round:
            continue
        row = {"step": step, "loss": float(np.mean(losses))}
        losses.clear()
        if stopping or step == last:
            trainer.renormalize()
        if stopping:
            row["validation_loss"] = stopping.validation_loss(trainer.network)
            log.add("validation loss", step, row["validation_loss"])
        if not all(map(math.isfinite, row.values())):
            raise DivergedError(
                f"{task.name} diverged by step {step}: its loss is not a number. "
                "Lower its `fit.learning_rate` in params.yaml."
            )
        progress.history.append(row)
        if not stopping or stopping.best_round(progress) == len(progress.history):
            progress.best_weights = trainer.network.get_weights()
        _save_checkpoint(checkpoint, variables, progress)

    trainer.network.set_weights(progress.best_weights)
    trainer.network.save_weights(folder / WEIGHTS_FILE)
    write_frame(folder / HISTORY_FILE, pd.DataFrame(progress.history))
    checkpoint.unlink()


def _save_checkpoint(path: Path, variables: Sequence[keras.Variable], progress: _Progress) -> None:
    arrays = [variable.numpy() for variable in variables] + progress.best_weights
    with replacing(path) as scratch:
        np.savez(scratch, json.dumps(progress.history), *arrays)


def _load_checkpoint(path: Path, variables: Sequence[keras.Variable]) -> _Progress:
    """The progress so far. It also restores `variables` in place."""
    with np.load(path) as saved:
        history, *arrays = saved.values()
    for variable, array in zip(variables, arrays, strict=False):
        variable.assign(array)
    return _Progress(json.loads(history.item()), arrays[len(variables) :])
