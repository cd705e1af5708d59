"""A folder of trained networks of one architecture: replicas, or the models of each fold."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import pandas as pd

from lungtmb.learning.runtime import arithmetic, configure
from lungtmb.pipeline.files import array_digest, read_json, write_json
from lungtmb.pipeline.frames import read_frame, write_frame

WEIGHTS_FILE = "network.weights.h5"
ARCHITECTURE_FILE = "architecture.json"


def save_members(fits: Sequence[Path], architecture: dict[str, object], folder: Path) -> None:
    """Gathers the folders that `fit` filled, with what is needed to build their networks."""
    for member, fit in enumerate(fits):
        shutil.copyfile(fit / WEIGHTS_FILE, folder / f"{member}.weights.h5")
    histories = [read_frame(fit / "history.csv").assign(member=i) for i, fit in enumerate(fits)]
    write_frame(folder / "history.csv", pd.concat(histories))
    write_json(folder / ARCHITECTURE_FILE, {"members": len(fits), **architecture})


def load_members(folder: Path, build: Callable[[], keras.Model]) -> list[keras.Model]:
    members = range(read_json(folder / ARCHITECTURE_FILE)["members"])
    return [load_network(folder / f"{member}.weights.h5", build) for member in members]


def load_network(weights: Path, build: Callable[[], keras.Model]) -> keras.Model:
    """Built anew, so that its precision suits this machine and not the one that trained it."""
    configure()
    network = build()
    network.load_weights(weights)
    return network


def networks_key(networks: Sequence[keras.Model]) -> object:
    """Digests the arrays, since two saves of one network may differ in their bytes."""
    return array_digest(w for network in networks for w in network.get_weights()), arithmetic()
