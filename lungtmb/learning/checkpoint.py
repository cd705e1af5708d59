"""Everything that a fit needs in order to continue, in one file that is replaced whole."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from lungtmb.pipeline.files import replacing


@dataclass
class Progress:
    history: list[dict[str, float]]  # one row a finished round
    best_weights: list[NDArray[Any]]


def save_checkpoint(path: Path, variables: Sequence[keras.Variable], progress: Progress) -> None:
    arrays = [variable.numpy() for variable in variables] + progress.best_weights
    with replacing(path) as scratch:
        np.savez(scratch, json.dumps(progress.history), *arrays)


def load_checkpoint(path: Path, variables: Sequence[keras.Variable]) -> Progress:
    """Restores `variables` in place."""
    with np.load(path) as saved:
        history, *arrays = saved.values()
    for variable, array in zip(variables, arrays, strict=False):
        variable.assign(array)
    return Progress(json.loads(history.item()), arrays[len(variables) :])
