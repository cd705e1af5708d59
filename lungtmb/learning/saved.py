"""A folder of trained networks of one architecture: replicas, or the models of each fold."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import pandas as pd

from lungtmb.learning.runtime import configure
from lungtmb.pipeline.files import array_digest, read_json, write_json
from lungtmb.pipeline.frames import read_frame, write_frame

ARCHITECTURE_FILE = "architecture.json"


def save_members(fits: Sequence[Path], architecture: dict[str, object], folder: Path) -> None:
    """Gathers the folders that `fit` filled, with what is needed to build their networks."""
    for member, fit in enumerate(fits):
        shutil.copyfile(fit / "network.weights.h5", folder / f"{member}.weights.h5")
    histories = [read_frame(fit / "history.csv").assign(member=i) for i, fit in enumerate(fits)]
    write_frame(folder / "history.csv", pd.concat(histories))
    write_json(folder / ARCHITECTURE_FILE, {"members": len(fits), **architecture})


def load_members(folder: Path, build: Callable[[], keras.Model]) -> list[keras.Model]:
    """Networks are built anew, so their precision suits this machine and not the trainer's."""
    configure()
    networks = [build() for _ in range(read_json(folder / ARCHITECTURE_FILE)["members"])]
    for member, network in enumerate(networks):
        network.load_weights(folder / f"{member}.weights.h5")
    return networks


def weights_digest(networks: Sequence[keras.Model]) -> str:
    """Of the arrays, since two saves of one network may differ in their bytes."""
    return array_digest(weights for network in networks for weights in network.get_weights())
