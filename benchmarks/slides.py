"""Writes Aperio-style pyramids of any size from real tissue, in seconds.

The slide is an oval of tissue on glass. The tissue is a repeating mosaic of real fields, so few
tiles differ and each is encoded once. The file still holds every tile, as a scanner's would.
"""

import argparse
import functools
import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image

TILE_PX, DOWNSAMPLES = 240, (1, 4, 16)
FIELD_PX, FIELDS_ACROSS = 2 * TILE_PX, 4
GLASS, GRAIN = 243, 3  # grey levels; enlarged fields lack a camera's noise
JPEG_QUALITY, JPEG2000_PSNR_DB = 70, 36
COMPRESSIONS = {"jpeg": 7, "jpeg2000": 33005}
JPEG_TABLE_MARKERS, JPEG_APPLICATION_MARKERS, JPEG_SCAN = (0xDB, 0xC4), range(0xE0, 0xF0), 0xDA


def write_slide(
    path: Path,
    tissue_dir: Path,
    width_px: int,
    height_px: int,
    mpp: float,
    codec: str,
    tissue_share: float = 0.5,
    tissue: np.ndarray | None = None,
) -> Path:
    """`tissue_dir` holds PNG fields at 1 µm/px in folders named `img`, as WSSS4LUAD does.

    `codec` is `jpeg` or `jpeg2000`. With a `tissue_share` of 1 there is no glass. `tissue`
    takes the place of the oval, and has a value for each tile of the finest level.
    """
    mosaic = _mosaic(Path(tissue_dir), mpp)
    if tissue is None:
        tissue = _oval(math.ceil(height_px / TILE_PX), math.ceil(width_px / TILE_PX), tissue_share)
    options = {
        "dtype": np.uint8,
        "tile": (TILE_PX, TILE_PX),
        "photometric": "rgb",
        "compression": COMPRESSIONS[codec],
        "metadata": None,
        "description": f"Aperio Image Library\n{width_px}x{height_px}"
        f"|AppMag = {round(1 / mpp) * 10}|MPP = {mpp}",
    }
    if codec == "jpeg":
        tables, _ = _jpeg_parts(mosaic[:TILE_PX, :TILE_PX])
        options |= {"jpegtables": tables, "compressionargs": {"outcolorspace": "rgb"}}
    with tifffile.TiffWriter(path, bigtiff=width_px * height_px > 4e9) as file:
        for downsample in DOWNSAMPLES:
            shape = (height_px // downsample, width_px // downsample, 3)
            file.write(_tiles(mosaic, tissue, shape, downsample, codec), shape=shape, **options)
    return Path(path)


def _mosaic(tissue_dir: Path, mpp: float) -> np.ndarray:
    side_um, fields = FIELD_PX * mpp, []
    for path in sorted(tissue_dir.glob("**/img/*.png")):
        with Image.open(path) as image:
            if min(image.size) >= side_um and len(fields) < FIELDS_ACROSS**2:
                size, box = (FIELD_PX, FIELD_PX), (0, 0, side_um, side_um)
                fields.append(image.convert("RGB").resize(size, Image.Resampling.LANCZOS, box))
    if not fields:
        raise SystemExit(f"{tissue_dir} has no img/*.png of {side_um:.0f} px a side or more")
    grid = np.resize(fields, (FIELDS_ACROSS, FIELDS_ACROSS, FIELD_PX, FIELD_PX, 3))
    mosaic = np.hstack(np.hstack(grid))
    grain = np.random.default_rng(0).normal(0, GRAIN, (*mosaic.shape[:2], 1)).astype(np.int16)
    return (mosaic + grain).clip(0, 255).astype(np.uint8)


def _oval(rows: int, columns: int, share: float) -> np.ndarray:
    """One value for each tile of the finest level."""
    distance = np.hypot(np.linspace(-1, 1, rows)[:, None], np.linspace(-1, 1, columns))
    return distance <= np.quantile(distance, share)


def _tiles(
    mosaic: np.ndarray, tissue: np.ndarray, shape: tuple[int, ...], downsample: int, codec: str
) -> Iterator[bytes]:
    mosaic = cv2.resize(mosaic, None, None, 1 / downsample, 1 / downsample, cv2.INTER_AREA)
    tissue = np.pad(tissue, (0, downsample), mode="edge")
    span = np.arange(TILE_PX)

    @functools.cache
    def encoded(top: int, left: int, covered: bytes) -> bytes:
        pixels = mosaic.take(top + span, 0, mode="wrap").take(left + span, 1, mode="wrap")
        part = span * downsample // TILE_PX
        pixels[~np.frombuffer(covered, bool).reshape(downsample, -1)[np.ix_(part, part)]] = GLASS
        if codec == "jpeg":
            return _jpeg_parts(pixels)[1]
        return imagecodecs.jpeg2k_encode(
            pixels, JPEG2000_PSNR_DB, codecformat="j2k", reversible=False, resolutions=6
        )

    for row, column in np.ndindex(math.ceil(shape[0] / TILE_PX), math.ceil(shape[1] / TILE_PX)):
        covered = tissue[row * downsample :, column * downsample :][:downsample, :downsample]
        period = len(mosaic) if covered.any() else 1
        yield encoded(row * TILE_PX % period, column * TILE_PX % period, covered.tobytes())


def _jpeg_parts(pixels: np.ndarray) -> tuple[bytes, bytes]:
    """Tables and tile apart, in RGB with no marker to say so, as Aperio's scanners write."""
    data = imagecodecs.jpeg8_encode(pixels, JPEG_QUALITY, colorspace="rgb", outcolorspace="rgb")
    tables, tile, at = data[:2], data[:2], 2
    while (marker := data[at + 1]) != JPEG_SCAN:
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker in JPEG_TABLE_MARKERS:
            tables += data[at:end]
        elif marker not in JPEG_APPLICATION_MARKERS:
            tile += data[at:end]
        at = end
    return tables + data[-2:], tile + data[at:]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("tissue_dir", type=Path)
    parser.add_argument("width_px", type=int)
    parser.add_argument("height_px", type=int)
    parser.add_argument("mpp", type=float)
    parser.add_argument("codec", choices=COMPRESSIONS)
    parser.add_argument("--tissue-share", type=float, default=0.5)
    write_slide(**vars(parser.parse_args()))
