"""Fits the probe: a logistic regression on frozen ImageNet features, blurred at several radii.

It has few weights and sees far, so it errs in other places than the replicas do.

All replicas share it, which would hide its luck from their spread. So it is fitted again on an
equal share of its windows for each replica. As with the replicas themselves, the variance among
those fits, over their number, is that of the whole.
"""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.errors import InputError
from lungtmb.learning.augmentation import augmented
from lungtmb.learning.batches import Sampler, batches
from lungtmb.learning.device import explaining_memory_errors
from lungtmb.learning.pretrained import start_inception, start_mobilenet, weights_file
from lungtmb.learning.runtime import configure, numeric_environment, repeatable
from lungtmb.learning.settings import WEIGHTS_FILE, Augmentation
from lungtmb.learning.steps import run_steps, steps_of, weights_of
from lungtmb.models.histology.network import build_probe, build_probe_shares
from lungtmb.models.histology.settings import PROBE_SHARES_FILE, HistologySettings
from lungtmb.models.histology.training import Windows, window_sampler
from lungtmb.pipeline.files import array_digest
from lungtmb.pipeline.parallel import map_training, with_progress
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations.labels import UNLABELLED, Labels, annotated_classes
from lungtmb.slides.tiles import TiledSlide

BATCH_WINDOWS, LEAST_WINDOW_PATCHES = 2, 16
MOST_PATCHES = 100_000  # 0.1 GB for each radius
LEAST_SPREAD = 0.3  # of the median; or a feature that hardly ever fires would get a huge slope


def train_probe(
    slides: Sequence[TiledSlide], labels: Sequence[Labels], settings: HistologySettings
) -> Path | None:
    """The file of the fitted probe in the work store, beside any shares. None without a probe."""
    if not (probe := settings.network.probe):
        return None
    seed, augmentation = settings.fit.seed, settings.fit.perturbation
    # The margin is most of a window's cost, so labels that reach as far are almost free.
    patches = max(LEAST_WINDOW_PATCHES, *probe.radii_cells)
    windows = Windows(probe.context_px, patches, BATCH_WINDOWS, class_balance=1, seed=seed)

    def train(folder: Path) -> None:
        configure()
        network = build_probe(probe, len(annotated_classes(labels)))
        start = start_mobilenet if probe.backbone == "MobileNetV2" else start_inception
        start(network, probe.pretrained)
        sample, steps = window_sampler(slides, labels, windows), -(-probe.windows // BATCH_WINDOWS)
        features, targets, step_of_patch = _labelled_features(
            network, sample, steps, seed, augmentation
        )
        if 1 < settings.replicas <= steps:
            shares = build_probe_shares(network, settings.replicas)
            regress_shares(shares.layers[1:], features, targets, step_of_patch, probe.penalty)
            shares.save_weights(folder / PROBE_SHARES_FILE)
        regress(network.layers[-1], features, targets, probe.penalty)
        network.save_weights(folder / WEIGHTS_FILE)

    data = [slide.key for slide in slides], array_digest(labels)
    key = data, probe, seed, augmentation, settings.replicas
    weights_file(probe.pretrained)  # fetched and checked where there is a network
    (fit,) = map_training(
        lambda _: cached("probe", (key, numeric_environment()), train), [0], "Probe"
    )
    return fit / WEIGHTS_FILE


def regress_shares(
    classifiers: Sequence[keras.Layer],
    features: NDArray[np.float32],
    targets: NDArray[np.int32],
    step_of_patch: NDArray[np.int64],
    penalty: float,
) -> None:
    """Fits each classifier on its own share of the patches.

    Whole steps are dealt out, as a window's patches are alike. A share borrows any class that it
    lacks.
    """
    for share, classifier in enumerate(classifiers):
        own = step_of_patch % len(classifiers) == share
        own |= ~np.isin(targets, targets[own])
        regress(classifier, features[own], targets[own], penalty)


def regress(
    classifier: keras.Layer,
    features: NDArray[np.float32],
    targets: NDArray[np.int32],
    penalty: float,
) -> None:
    """Fits a 1 x 1 convolution by logistic regression. `features` are standardised in place."""
    kernel, bias = map(np.zeros_like, classifier.get_weights())
    if len(np.unique(targets)) < max(2, len(bias)):
        raise InputError(
            "The probe needs two classes or more, and a window of each. "
            "Raise train_histology.network.probe.windows, or annotate more."
        )
    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread = np.maximum(spread, LEAST_SPREAD * np.median(spread))
    features -= mean
    features /= spread
    from sklearn.linear_model import LogisticRegression  # slow, and needless for mapping

    regression = LogisticRegression(
        C=1 / (penalty * len(targets)), class_weight="balanced", max_iter=1000
    ).fit(features, targets)
    slopes = regression.coef_ / spread
    fitted = slice(-len(slopes), None)  # of two classes, only the second has a row
    kernel[0, 0, :, fitted], bias[fitted] = slopes.T, regression.intercept_ - slopes @ mean
    classifier.set_weights([kernel, bias])


@explaining_memory_errors(
    "LungCNN-Histo's probe", "lower the largest of `train_histology.network.probe.radii_cells`"
)
def _labelled_features(
    network: keras.Model, sample: Sampler, steps: int, seed: int, augmentation: Augmentation
) -> tuple[NDArray[np.float32], NDArray[np.int32], NDArray[np.int64]]:
    """For each patch: its features, its class, and the step whose windows held it."""
    encoder = steps_of(keras.Model(network.input, network.layers[-1].input))
    weights = weights_of(encoder)

    @repeatable
    def encode(images: tf.Tensor, grids: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        images, grids = augmented(images, grids, key, augmentation)
        return run_steps(encoder, images, weights), grids

    rng, features, targets = np.random.default_rng(seed), [], []
    for batch in with_progress(batches(sample, seed, 0, steps), steps, "LungCNN-Histo probe"):
        encoded, grids = map(np.asarray, encode(*batch))
        patches = rng.permutation(np.argwhere(grids != UNLABELLED))[: MOST_PATCHES // steps]
        features.append(encoded[*patches.T])
        targets.append(grids[*patches.T])
    step_of_patch = np.arange(steps).repeat([*map(len, targets)])
    return np.concatenate(features), np.concatenate(targets), step_of_patch
