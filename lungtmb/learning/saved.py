"""A folder of trained networks of one architecture: replicas, or the models of each fold."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import pandas as pd

from lungtmb.learning.runtime import arithmetic, inference_precision
from lungtmb.learning.settings import ARCHITECTURE_FILE
from lungtmb.pipeline.files import array_digest, read_json, write_json
from lungtmb.pipeline.frames import read_frame, write_frame

WEIGHTS_FILE = "network.weights.h5"
HISTORY_FILE = "history.csv"


class Portable:
    """Networks that travel to a worker as the names of their files, and are built there."""

    def rebuilt_by(self, load: Callable[..., Self], *arguments: object) -> Self:
        self._recipe = load, arguments
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def save_members(fits: Sequence[Path], architecture: dict[str, object], folder: Path) -> None:
    """Gathers the folders that `fit` filled, with what is needed to build their networks."""
    for member, fit in enumerate(fits):
        shutil.copyfile(fit / WEIGHTS_FILE, folder / f"{member}.weights.h5")
    histories = [read_frame(fit / HISTORY_FILE).assign(member=i) for i, fit in enumerate(fits)]
    write_frame(folder / HISTORY_FILE, pd.concat(histories))
    write_json(folder / ARCHITECTURE_FILE, {"members": len(fits), **architecture})


def member_files(folder: Path) -> list[Path]:
    members = range(read_json(folder / ARCHITECTURE_FILE)["members"])
    return [folder / f"{member}.weights.h5" for member in members]


def load_network(weights: Path, build: Callable[[], keras.Model]) -> keras.Model:
    """Built anew, so that its precision suits this machine and not the one that trained it."""
    with inference_precision():
        network = build()
    network.load_weights(weights)
    return network


def networks_key(networks: Sequence[keras.Model]) -> object:
    """Digests the arrays, since two saves of one network may differ in their bytes."""
    return array_digest(w for network in networks for w in network.get_weights()), arithmetic()
