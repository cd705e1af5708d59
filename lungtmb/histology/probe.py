"""Fits the probe: a logistic regression on frozen ImageNet features, blurred at several radii.

It has few weights and sees far, so it errs in other places than the replicas do.
"""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from lungtmb.histology.network import build_probe
from lungtmb.histology.sampling import window_sampler
from lungtmb.histology.settings import HistologySettings, ProbeSettings
from lungtmb.learning.batches import batches, perturbed
from lungtmb.learning.folding import folded
from lungtmb.learning.pretrained import start_inception, weights_file
from lungtmb.learning.runtime import arithmetic, configure, repeatable
from lungtmb.learning.saved import WEIGHTS_FILE
from lungtmb.pipeline.files import array_digest
from lungtmb.pipeline.parallel import map_training, with_progress
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations.labels import UNLABELLED, Labels, annotated_classes
from lungtmb.slides.tiles import TiledSlide

MOST_CELLS = 100_000  # 0.1 GB for each radius
NEVER_LOGIT = -30.0


def train_probe(
    slides: Sequence[TiledSlide], labels: Sequence[Labels], settings: HistologySettings
) -> Path | None:
    """Its weights in the work store, if there is a probe. Windows are drawn as for the replicas."""
    if not (probe := settings.network.probe):
        return None
    used = {
        "window_cells": True,
        "class_balance": True,
        "fit": {"seed", "batch_size", "perturbation"},
    }
    key = [slide.key for slide in slides], array_digest(labels), settings.model_dump(include=used)

    def train(folder: Path) -> None:
        configure()
        network = build_probe(probe, len(annotated_classes(labels)))
        start_inception(network, probe.pretrained)
        features, targets = _labelled_features(network, slides, labels, settings, probe)
        _regress(network.layers[-1], features, targets, probe.penalty)
        network.save_weights(folder / WEIGHTS_FILE)

    weights_file(probe.pretrained)  # fetched and checked where there is a network
    (fit,) = map_training(
        lambda _: cached("probe", (key, probe, arithmetic()), train), [0], "Probe"
    )
    return fit / WEIGHTS_FILE


def _labelled_features(
    network: keras.Model,
    slides: Sequence[TiledSlide],
    labels: Sequence[Labels],
    settings: HistologySettings,
    probe: ProbeSettings,
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    encoder = folded(keras.Model(network.input, network.layers[-1].input))

    @repeatable
    def encode(*batch: keras.KerasTensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        images, grids = perturbed(*batch, settings.fit.perturbation)
        return keras.ops.cast(encoder(images), "float32"), grids

    sample = window_sampler(slides, labels, settings, probe.context_px)
    stream = batches(sample, settings.fit.seed, 0, probe.batches)
    rng, features, targets = np.random.default_rng(settings.fit.seed), [], []
    for batch in with_progress(stream, probe.batches, "LungCNN-Histo probe"):
        encoded, grids = map(np.asarray, encode(*batch))
        cells = rng.permutation(np.argwhere(grids != UNLABELLED))[: MOST_CELLS // probe.batches]
        features.append(encoded[*cells.T])
        targets.append(grids[*cells.T])
    return np.concatenate(features), np.concatenate(targets)


def _regress(
    classifier: keras.Layer,
    features: NDArray[np.float32],
    targets: NDArray[np.int32],
    penalty: float,
) -> None:
    """Sets the weights of a 1 x 1 convolution. A class that no window held is never predicted."""
    scaler = StandardScaler(copy=False)
    regression = LogisticRegression(
        C=1 / (penalty * len(targets)), class_weight="balanced", max_iter=1000
    ).fit(scaler.fit_transform(features), targets)
    kernel, bias = map(np.zeros_like, classifier.get_weights())
    bias += NEVER_LOGIT
    bias[regression.classes_] = 0
    fitted = regression.classes_[-len(regression.coef_) :]  # of two classes, only the second
    slopes = regression.coef_ / scaler.scale_
    kernel[0, 0][:, fitted], bias[fitted] = slopes.T, regression.intercept_ - slopes @ scaler.mean_
    classifier.set_weights([kernel, bias])
