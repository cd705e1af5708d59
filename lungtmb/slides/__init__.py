"""Slides at physical scale, their tissue and their annotations."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that a stage depends only on the modules that it names.
_HOMES = {
    "Slide": "reading.reader",
    "tissue_mask": "tissue.detection",
    "read_annotations": "annotations.files",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
