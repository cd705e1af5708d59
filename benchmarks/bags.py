"""Generated tile embeddings in which only a few tiles tell the class, in TRIDENT's layout."""

import math
from pathlib import Path

import h5py
import numpy as np

TISSUE_KINDS = 6
TILE_PX = 512
SLIDE_SHIFT_SD = 0.5  # against 1 for a tile's own noise
CLASS_SHIFT = 1.0


def write_bag(path: Path, high: bool, seed: int, tiles: int, telling: int, width: int) -> None:
    """The first `telling` tiles are of a kind of their own, in either class, and differ by class.

    The others are a random mixture of kinds. The whole slide is shifted, as by its stain.
    """
    *kinds, telling_kind, direction = np.random.default_rng(0).normal(
        size=(TISSUE_KINDS + 2, width)
    )
    rng = np.random.default_rng([1, seed])
    vectors = rng.choice(kinds, tiles, p=rng.dirichlet(np.ones(TISSUE_KINDS)))
    vectors[:telling] = telling_kind + (1 if high else -1) * CLASS_SHIFT / 2 * direction
    vectors += rng.normal(0, SLIDE_SHIFT_SD, width) + rng.normal(size=vectors.shape)
    rows, columns = np.divmod(np.arange(tiles), math.isqrt(tiles))
    with h5py.File(path, "w") as file:
        file["features"] = vectors.astype(np.float32)
        file["features"].attrs["encoder"] = "synthetic"
        file["coords"] = np.column_stack([columns, rows]) * TILE_PX
        file["coords"].attrs.update(
            patch_size=TILE_PX // 2, patch_size_level0=TILE_PX, target_magnification=20
        )
