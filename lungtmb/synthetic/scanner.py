"""Saves a picture as a slide scanner would: a tiled JPEG pyramid in Aperio's format."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

SCANNER_UM_PER_PX = (0.2325, 0.2527, 0.4942, 0.5016)
DOWNSAMPLES = (1, 4, 16)
TILE_PX = 256
JPEG_QUALITY = 80
MARK = "synthetic tissue drawn by lungtmb"  # `predict` takes a slide without it for a real one


def write_svs(path: Path, rgb: NDArray[np.uint8], rgb_um_per_px: float, um_per_px: float) -> None:
    """Writes `rgb` as an Aperio slide, resampled so that level 0 has `um_per_px`."""
    # Whole pixels at the coarsest level make every downsample exact.
    extent_px = np.array(rgb.shape[:2]) * rgb_um_per_px / um_per_px
    height, width = (int(side // DOWNSAMPLES[-1]) * DOWNSAMPLES[-1] for side in extent_px)
    description = (
        f"Aperio format, {MARK}\n"
        f"{width}x{height} ({TILE_PX}x{TILE_PX}) JPEG/RGB Q={JPEG_QUALITY}"
        f"|AppMag = {20 * round(0.5 / um_per_px)}|MPP = {um_per_px}"
    )
    with tifffile.TiffWriter(path) as tiff:
        for downsample in DOWNSAMPLES:
            level_um_per_px = um_per_px * downsample
            while level_um_per_px > 1.5 * rgb_um_per_px:  # interpolation alone would alias
                rgb = np.asarray(cv2.resize(rgb, None, None, 0.5, 0.5, cv2.INTER_AREA))
                rgb_um_per_px *= 2
            shape = (height // downsample, width // downsample)
            tiff.write(
                _tiles(rgb, level_um_per_px / rgb_um_per_px, *shape),
                shape=(*shape, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"level": JPEG_QUALITY},
                description=description,
                metadata=None,
                maxworkers=1,
            )


def _tiles(
    rgb: NDArray[np.uint8], step_px: float, height: int, width: int
) -> Iterator[NDArray[np.uint8]]:
    """Samples `rgb` every `step_px` a tile at a time, as a whole level can take gigabytes."""
    for top, left in product(range(0, height, TILE_PX), range(0, width, TILE_PX)):
        x, y = (np.array([left, top]) + 0.5) * step_px - 0.5
        yield np.asarray(
            cv2.warpAffine(
                rgb,
                np.array([[step_px, 0, x], [0, step_px, y]]),
                (TILE_PX, TILE_PX),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )
        )
