"""Predictions for new cases: `predictor` makes one, and `batch` a table of them.

A case passes through these, and each imports only from those above it:

model     the saved folder: its format, checks, card and networks
inputs    what the user gave, read and checked before any pixel is decoded
result    what `prediction.json` holds
scoring   maps each slide, then scores the case or says why not
outputs   the result in words and as CSV, and the folder that takes the files
"""

from importlib import import_module
from typing import Any

# Resolved on first use, so that the `model` stage depends only on the modules that it names.
_HOMES = {"Predictor": "predictor", "predict_table": "batch"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
