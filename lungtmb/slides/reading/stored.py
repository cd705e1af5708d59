"""Reads the tiles or strips of a TIFF pyramid straight from the file.

Whatever is unusual or damaged raises `ValueError` here. In an Aperio or generic TIFF, it is then
left to OpenSlide to judge.
"""

import functools
import itertools
import logging
import math
import os
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from lungtmb.pipeline.parallel import MOST_THREADS, on_all_cores, thread_count
from lungtmb.slides.reading.codecs import Jpeg, Jpeg2000

VENDORS = {"aperio", "generic-tiff"}
JPEG, APERIO_JPEG2000_YCBCR, APERIO_JPEG2000_RGB = 7, 33003, 33005
RGB, YCBCR = 2, 6
CACHE_BYTES = 32 * 2**20  # of decoded tiles, so that neighbouring reads share those between them
DECODING_LOCKS = 251  # a prime, so that tiles in one column seldom share one
LARGEST_TILE_PX = 2048
STRIP_READ_ROWS = 128  # strips span the slide, so reads must be flat to share them
MOST_STRIP_CACHE_BYTES = 512 * 2**20
# tifffile passes on a tag of the wrong type or count, which OpenSlide may ignore.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, OSError, struct.error)

# tifffile would print its own terms for a broken file, ahead of our message.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

Size = tuple[int, int]  # width and height, in pixels
_Span = tuple[int, slice, slice]


class Codec(Protocol):
    """What decodes the stored tiles of a level."""

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of a tile or strip."""

    def most_halvings(self, tile: bytes) -> int:
        """How many times the size of this tile can be halved while it is decoded."""

    def shift_px(self, halvings: int) -> float:
        """How far so many halvings move the picture, in the reduced pixels."""

    def decode(self, tile: bytes, halvings: int, number: int) -> NDArray[np.uint8]:
        """The pixels of the tile `number`, halved so many times. Raises `ValueError` for damage."""


class StoredLevel:
    """One level of the pyramid. Any number of threads may read it.

    `offsets` and `lengths` have a row for each plane of colour. `present` has a value for each
    tile, in rows and columns.
    """

    def __init__(
        self,
        path: Path,
        codec: Codec,
        offsets: NDArray[np.int64],
        lengths: NDArray[np.int64],
        present: NDArray[np.bool_],
    ) -> None:
        self.codec, self._present = codec, present
        rows, columns = codec.shape
        self.has_wide_strips = present.shape[1] == 1 and columns > LARGEST_TILE_PX
        cache_bytes = CACHE_BYTES
        if self.has_wide_strips:  # each thread needs the rows of a read and of its filter's reach
            all_rows = min(thread_count(), MOST_THREADS) * 2 * max(STRIP_READ_ROWS, rows)
            cache_bytes = min(max(3 * all_rows * columns, CACHE_BYTES), MOST_STRIP_CACHE_BYTES)
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)

        # These hold no reference to the level, so its memory is freed with it.
        def stored(number: int) -> list[bytes]:
            places = zip(lengths[:, number], offsets[:, number], strict=True)
            return [os.pread(descriptor, length, offset) for length, offset in places]

        locks = [threading.Lock() for _ in range(DECODING_LOCKS)]

        @functools.cache
        def decoder(halvings: int) -> Callable[[int], NDArray[np.uint8]]:
            capacity: int = max(cache_bytes * 4**halvings // (3 * rows * columns), 1)

            @functools.lru_cache(capacity)
            def tile(number: int) -> NDArray[np.uint8]:
                return _as_rgb([codec.decode(plane, halvings, number) for plane in stored(number)])

            def tile_once(number: int) -> NDArray[np.uint8]:
                with locks[number % DECODING_LOCKS]:  # or two threads would both decode it
                    return tile(number)

            return tile_once

        self._decoder = decoder
        self.most_halvings = codec.most_halvings(stored(int(present.argmax()))[0])

    def region(
        self, left: int, top: int, width: int, height: int, halvings: int
    ) -> NDArray[np.uint8]:
        """RGB of a rectangle in the pixels of this level, halved so many times."""
        tile_height, tile_width = (side >> halvings for side in self.codec.shape)
        rows, columns = _spans(top, height, tile_height), _spans(left, width, tile_width)
        if not self._present[
            rows[0][0] : rows[-1][0] + 1, columns[0][0] : columns[-1][0] + 1
        ].all():
            raise ValueError("a tile is absent")
        pixels, tile = np.empty((height, width, 3), np.uint8), self._decoder(halvings)

        def paste(spans: tuple[_Span, _Span]) -> None:
            (row, from_y, to_y), (column, from_x, to_x) = spans
            pixels[to_y, to_x] = tile(row * self._present.shape[1] + column)[from_y, from_x]

        every = list(itertools.product(rows, columns))
        if isinstance(self.codec, Jpeg2000):  # whose tiles alone are slow enough to repay a thread
            on_all_cores(paste, every)
        else:
            for spans in every:
                paste(spans)
        return pixels


def stored_levels(path: Path, sizes: Sequence[Size]) -> list[StoredLevel]:
    """The levels of these widths and heights, finest first, or none if any is unusual."""
    levels: list[StoredLevel] = []
    try:
        with tifffile.TiffFile(path) as file:
            tiled = [page.aspage() for page in file.pages if page.aspage().is_tiled]
            finer = None
            for size in sizes:
                (page,) = (page for page in tiled if (page.imagewidth, page.imagelength) == size)
                present = _present(page, file.filehandle.size)
                if finer is not None:
                    # Aperio may garble the coarser tiles over an empty one; OpenSlide redraws them.
                    merged = np.maximum(np.round(_extent(finer[0]) / _extent(page)), 1).astype(int)
                    covering = np.argwhere(~finer[1]) // merged
                    present[*np.minimum(covering, np.subtract(present.shape, 1)).T] = False
                offsets, lengths = np.array([page.dataoffsets]), np.array([page.databytecounts])
                levels.append(StoredLevel(path, _codec(page), offsets, lengths, present))
                finer = page, present
    except MALFORMED:
        return []
    return levels


def _as_rgb(planes: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    pixels = planes[0] if len(planes) == 1 else np.asarray(cv2.merge(planes), np.uint8)
    if pixels.shape[2] == 4:  # what is transparent is white
        return np.asarray(255 - (255 - pixels[..., :3]) * (pixels[..., 3:] / 255) + 0.5, np.uint8)
    return pixels


def _codec(page: tifffile.TiffPage) -> Jpeg | Jpeg2000:
    shape = (page.tilelength, page.tilewidth)
    upright = page.tags.valueof("Orientation", 1) == 1
    interleaved = page.shape[2:] == (3,) and page.planarconfig == 1 and page.dtype == np.uint8
    usual_tiles = all(side % 8 == 0 and side <= LARGEST_TILE_PX for side in shape)
    if upright and interleaved and usual_tiles:
        if page.compression == JPEG and page.photometric in {RGB, YCBCR}:
            return Jpeg(shape, page.photometric == YCBCR, page.jpegtables or b"")
        if page.compression in {APERIO_JPEG2000_YCBCR, APERIO_JPEG2000_RGB}:
            return Jpeg2000(shape, page.compression == APERIO_JPEG2000_YCBCR)
    raise ValueError("the level is not in JPEG or JPEG 2000 tiles of 8-bit colour")


def _present(page: tifffile.TiffPage, file_bytes: int) -> NDArray[np.bool_]:
    """One value a tile: whether it has a plausible place in the file."""
    offsets, lengths = np.array(page.dataoffsets, float), np.array(page.databytecounts, float)
    longest = 2**16 + 2 * math.prod(page.chunks)
    present = (lengths > 0) & (lengths < longest) & (offsets + lengths <= file_bytes)
    return np.asarray(present).reshape(page.chunked[:2])


def _extent(page: tifffile.TiffPage) -> NDArray[np.float64]:
    """Height and width, in tiles."""
    return np.asarray(np.divide(page.shape[:2], page.chunks[:2]))


def _spans(start: int, length: int, tile_px: int) -> list[_Span]:
    """Each tile along one axis, the part of it that is wanted, and where that goes."""
    spans = []
    for tile in range(start // tile_px, -(-(start + length) // tile_px)):
        first, end = max(start, tile * tile_px), min(start + length, (tile + 1) * tile_px)
        inside = slice(first - tile * tile_px, end - tile * tile_px)
        spans.append((tile, inside, slice(first - start, end - start)))
    return spans
