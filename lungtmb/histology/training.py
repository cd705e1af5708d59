"""Trains the replicas of LungCNN-Histo."""

from collections.abc import Sequence
from pathlib import Path

import keras

from lungtmb.histology.network import build_network, labelled_cross_entropy
from lungtmb.histology.sampling import Windows, window_sampler
from lungtmb.histology.settings import HistologySettings
from lungtmb.learning.fit import Task, fit
from lungtmb.learning.pretrained import start_inception, weights_file
from lungtmb.learning.runtime import arithmetic
from lungtmb.pipeline.files import array_digest
from lungtmb.pipeline.parallel import map_training
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations.labels import Labels, annotated_classes
from lungtmb.slides.tiles import TiledSlide


def train_replicas(
    slides: Sequence[TiledSlide], labels: Sequence[Labels], settings: HistologySettings
) -> list[Path]:
    """One work-store folder a replica."""
    data = [slide.key for slide in slides], array_digest(labels)
    recipe = settings.model_dump(exclude={"replicas": True, "network": {"orientations", "probe"}})

    def build() -> keras.Model:
        network = build_network(settings.network, len(annotated_classes(labels)))
        return start_inception(network, settings.network.pretrained)

    def replica(member: int) -> Path:
        def train(folder: Path) -> None:
            name = f"LungCNN-Histo replica {member + 1} of {settings.replicas}"
            sample = window_sampler(slides, labels, Windows.of_replicas(settings))
            fit(Task(name, member, build, sample, labelled_cross_entropy), settings.fit, folder)

        return cached("histology", (data, recipe, member, arithmetic()), train)

    if settings.network.pretrained:  # fetched and checked once, where there is a network
        weights_file(settings.network.pretrained)
    return map_training(replica, range(settings.replicas), "Replicas")
