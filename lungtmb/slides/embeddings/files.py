"""Files with a vector for each tile of a slide: TRIDENT's, CLAM's, STAMP's, and bare arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from lungtmb.errors import InputError
from lungtmb.slides.embeddings.encoder import HDF5_SUFFIX, MOST_NUMBERS, Encoder
from lungtmb.slides.embeddings.tensors import STORAGE_TYPES, read_tensor

MOST_TILES = 2_000_000
BLOCK_NUMBERS = 2**22
LARGEST_NUMBER = 1e15  # its square must fit a float32


@dataclass(frozen=True)
class EmbeddingFile:
    """An open file."""

    encoder: Encoder
    vectors: h5py.Dataset | NDArray[Any]
    corners: h5py.Dataset | None = None  # the x and y of each tile's top left
    side: float | None = None  # of a tile
    in_microns: bool = False  # otherwise both are in the pixels of the slide's finest level

    def blocks(self) -> Iterator[NDArray[np.floating[Any]]]:
        """The vectors, a few megabytes at a time."""
        rows = BLOCK_NUMBERS // self.encoder.width
        for start in range(0, self.vectors.shape[-2], rows):
            block = self.vectors[..., start : start + rows, :].reshape(-1, self.encoder.width)
            if not _are_numbers(block):
                raise ValueError("some of its numbers are NaN or infinite; encode the slide again")
            yield block

    def read_corners(self) -> NDArray[np.float64]:
        """No rows, if the file does not say where its tiles lie."""
        corners = np.empty((0, 2)) if self.corners is None else self.corners[...].reshape(-1, 2)
        if not _are_numbers(corners):
            raise ValueError("some of its coordinates are NaN or infinite")
        return corners.astype(float)


@contextmanager
def open_embeddings(path: Path) -> Iterator[EmbeddingFile]:
    """Any fault, even one found while reading, becomes an `InputError` that names the file."""
    if not path.is_file():
        raise InputError(f"{path.name}: there is no such file of embeddings")
    try:
        if path.suffix.lower() == HDF5_SUFFIX:
            with _open_hdf5(path) as file:
                yield _understood(file)
        else:
            vectors = read_tensor(path) if path.suffix.lower() == ".pt" else _read_npy(path)
            _check_shapes(vectors)
            unnamed = Encoder(layout="CLAM", width=vectors.shape[-1], name=None, tiling=None)
            yield EmbeddingFile(unnamed, vectors)
    except ValueError as error:
        raise InputError(f"{path.name}: {error}") from error


def _open_hdf5(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)  # network drives may refuse locks
    except OSError as error:
        raise ValueError("not an HDF5 file, cut short, or not readable") from error


def _read_npy(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")  # which never unpickles
    except (OSError, ValueError) as error:
        raise ValueError("not one NumPy array of numbers, cut short, or not readable") from error


def _understood(file: h5py.File) -> EmbeddingFile:
    vectors, corners = file.get("feats", file.get("features")), file.get("coords")
    if not isinstance(vectors, h5py.Dataset):
        raise ValueError(
            "it has no dataset `features` or `feats`. "
            "Use the folder of features, and not that of patches"
        )
    _check_shapes(vectors, corners, _text(file, "feat_type"))
    width = vectors.shape[-1]
    if "feats" in file:
        # The attribute was `tile_size` before STAMP 2.1. STAMP 1 states neither size nor unit.
        side = _number(file, "tile_size_um") or _number(file, "tile_size")
        encoder = Encoder(
            layout="STAMP",
            width=width,
            name=_text(file, "extractor"),
            tiling=f"{side:g} µm" if side else None,
        )
        placed = _text(file, "unit") == "um"
        return EmbeddingFile(encoder, vectors, corners if placed else None, side, in_microns=True)
    size_px, power = _number(corners, "patch_size"), _number(corners, "target_magnification")
    encoder = Encoder(
        layout="TRIDENT" if power or "savetodir" in vectors.attrs else "CLAM",
        width=width,
        name=_text(vectors, "encoder"),
        tiling=f"{size_px:g} px at {power:g}x" if size_px and power else None,
    )
    side = _number(corners, "patch_size_level0")
    return EmbeddingFile(encoder, vectors, corners, side, in_microns=False)


def _check_shapes(vectors: Any, corners: Any = None, kind: str | None = None) -> None:
    shape: tuple[int, ...] = vectors.shape or ()
    if not vectors.size:
        raise ValueError("it has no tiles; encode the slide again, or leave it out")
    if len(shape) < 2 or kind not in (None, "tile"):
        raise ValueError("it has one vector for a whole slide or patient; use the tiles' features")
    *batch, tiles, width = shape
    floats = vectors.dtype.kind == "f" or vectors.dtype in STORAGE_TYPES.values()
    if batch not in ([], [1]) or not floats:
        raise ValueError(f"expected a row of floats for each tile, not {vectors.dtype} {shape}")
    if tiles > MOST_TILES or not 2 <= width <= MOST_NUMBERS:
        raise ValueError(
            f"it has {tiles:,} tiles of {width:,} numbers, and the limits are "
            f"{MOST_TILES:,} tiles of 2 to {MOST_NUMBERS:,}"
        )
    if corners is not None and not (
        isinstance(corners, h5py.Dataset)
        and corners.shape == (*batch, tiles, 2)
        and corners.dtype.kind in "iuf"
    ):
        raise ValueError(f"`coords` must have an x and a y for each of its {tiles:,} tiles")


def _are_numbers(values: NDArray[Any]) -> bool:
    return float(np.abs(values).max(initial=0)) < LARGEST_NUMBER


def _text(holder: Any, attribute: str) -> str | None:
    value = None if holder is None else holder.attrs.get(attribute)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return None if text == "None" else text  # which is also how TRIDENT saves an unknown


def _number(holder: Any, attribute: str) -> float | None:
    text = _text(holder, attribute)
    try:
        number = float(text or 0)
    except ValueError:
        raise ValueError(f"its attribute {attribute} is not a number") from None
    return number if 0 < number < LARGEST_NUMBER else None
