"""A slide's tile embeddings in the work store, checked once and quick to read at random."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lungtmb.errors import InputError
from lungtmb.pipeline.checksums import confirm_unchanged
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.store import cached
from lungtmb.slides.embeddings.encoder import Encoder
from lungtmb.slides.embeddings.files import open_embeddings

VECTORS_FILE, MEAN_FILE = "vectors.bin", "mean.npy"
CORNERS_FILE, FACTS_FILE = "corners.npy", "facts.json"


@dataclass(frozen=True)
class Embeddings:
    """One slide's embeddings in the work store."""

    folder: Path
    encoder: Encoder
    key: str  # a digest of the vectors alone, which a copy under another name shares
    tiles: int
    dtype: str
    side: float | None  # of a tile, if the file states it
    in_microns: bool  # otherwise the side and corners are in the slide's finest pixels

    def read(self, rows: slice | NDArray[np.integer]) -> NDArray[np.float32]:
        """The vectors of these tiles, as tiles x numbers."""
        # Mapped anew each time, so that the process keeps no page and no open file.
        shape = self.tiles, self.encoder.width
        vectors = np.memmap(self.folder / VECTORS_FILE, self.dtype, "r", shape=shape)
        return np.array(vectors[rows], np.float32)

    def mean(self) -> NDArray[np.float64]:
        """The mean of the tiles' vectors."""
        return np.asarray(np.load(self.folder / MEAN_FILE))

    def corners(self) -> NDArray[np.float64]:
        """The x and y of each tile's top left, or no rows if the file does not say."""
        return np.asarray(np.load(self.folder / CORNERS_FILE))


def store_embeddings(path: Path, md5: str, store: Path | None = None) -> Embeddings:
    """A file's embeddings, copied into the work store. Raises `InputError` if it is not sound."""

    def copy(folder: Path) -> None:
        digest = hashlib.sha256()
        with open_embeddings(path) as file, (folder / VECTORS_FILE).open("wb") as vectors:
            dtype = "float16" if file.vectors.dtype.char == "e" else "float32"
            total = np.zeros(file.encoder.width)
            try:
                for block in file.blocks():
                    numbers = np.ascontiguousarray(block, dtype)
                    digest.update(numbers.data)
                    vectors.write(numbers.data)
                    total += numbers.sum(axis=0, dtype=float)
                corners = file.read_corners()
            except OSError as error:
                if error.errno:  # the system's, such as a full disk, and not HDF5's
                    raise
                raise InputError(f"{path.name}: the file is damaged ({error})") from error
            np.save(folder / MEAN_FILE, total / file.vectors.shape[-2])
            facts = {
                "encoder": file.encoder.model_dump(),
                "key": digest.hexdigest(),
                "tiles": file.vectors.shape[-2],
                "dtype": dtype,
                "side": file.side,
                "in_microns": file.in_microns,
            }
        np.save(folder / CORNERS_FILE, corners)
        write_json(folder / FACTS_FILE, facts)
        confirm_unchanged(path, md5, store=store)

    folder = cached("embeddings", md5, copy, store)
    facts = read_json(folder / FACTS_FILE)
    return Embeddings(folder, Encoder(**facts.pop("encoder")), **facts)
