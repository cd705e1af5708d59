"""Cuts windows out of the tile store: small ones in TensorFlow's graph, and blocks outside it.

Training, scoring and mapping all read through here, so they see the same pixels. Tiles that
training reads many times can be unpacked first. All positions and sizes are in pixels at 1 µm/px,
as y and x from the slide's top left corner.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.pipeline.files import array_digest
from lungtmb.pipeline.store import cached
from lungtmb.slides.settings import PATCH_PX
from lungtmb.slides.tiles import STORED_FILE, TiledSlide

GLASS = 242  # the grey level of a tile that is too far from tissue to be stored
UNPACKED = 2  # in `STORED_FILE`: the tile is `<its number>.rgb`


class Source(NamedTuple):
    """Where tiles are: of one slide, or of many along a first axis."""

    folder: tf.Tensor
    shape_px: tf.Tensor
    tile_px: tf.Tensor


def sources(slides: Sequence[TiledSlide]) -> Source:
    """Where the tiles of these slides are, as tensors."""
    return Source(
        tf.constant([f"{slide.folder}/" for slide in slides]),
        tf.constant([(slide.height, slide.width) for slide in slides]),
        tf.constant([slide.tile_px for slide in slides]),
    )


def read_block(
    slide: TiledSlide, corner_px: Sequence[int], shape_px: Sequence[int]
) -> NDArray[np.uint8]:
    """The pixels of `read_squares` for a window whose centre is on the slide, outside a graph.

    It suits windows of many tiles, as it makes fewer copies and needs no tracing.
    """
    size, end_px = slide.tile_px, np.add(corner_px, shape_px)
    first, last = np.maximum(corner_px, 0), np.minimum(end_px, (slide.height, slide.width))
    rows, columns = map(range, first // size, -(-last // size))
    kinds = np.fromfile(slide.folder / STORED_FILE, np.uint8)
    tiles = np.full((len(rows), size, len(columns), size, 3), GLASS, np.uint8)
    for (down, row), (across, column) in product(enumerate(rows), enumerate(columns)):
        if kind := kinds[number := row * math.ceil(slide.width / size) + column]:
            tiles[down, :, across] = _tile(slide, number, kind)
    inside = tuple(map(slice, first % size, first % size + last - first))
    overhang = [*zip(first - corner_px, end_px - last, strict=True), (0, 0)]
    return np.pad(tiles.reshape(len(rows) * size, -1, 3)[inside], overhang, "symmetric")


def read_squares(source: Source, places: tf.Tensor, side_px: int) -> tf.Tensor:
    """Windows of uint8 RGB, for rows of slide, y and x. Beyond its edges a slide is mirrored."""

    def read(place: tf.Tensor) -> tf.Tensor:
        return _window(Source(*(tf.gather(each, place[0]) for each in source)), place[1:], side_px)

    with tf.device("CPU"):  # or the pixels would pass to a GPU and back between operations
        return tf.map_fn(
            read, places, fn_output_signature=tf.TensorSpec([side_px, side_px, 3], tf.uint8)
        )


def unpacked(slide: TiledSlide, patches: NDArray[np.bool_], reach_px: int) -> TiledSlide:
    """The slide with its tiles within `reach_px` of `patches` decoded, for reading alone.

    `patches` is a mask on the slide's grid of patches. Tiles further away read as glass.
    """
    wanted = tiles_within_reach(patches, reach_px, (slide.height, slide.width), slide.tile_px)

    def unpack(folder: Path) -> None:
        kept = wanted & np.fromfile(slide.folder / STORED_FILE, np.uint8)
        for number in np.flatnonzero(kept):
            (folder / f"{number}.rgb").write_bytes(_tile(slide, int(number)).data)
        (folder / STORED_FILE).write_bytes((UNPACKED * kept).tobytes())

    key = slide.key, array_digest([wanted])
    return replace(slide, folder=cached("pixels", key, unpack, slide.store))


def tiles_within_reach(
    patches: NDArray[np.bool_], reach_px: int, shape_px: tuple[int, int], tile_px: int
) -> NDArray[np.uint8]:
    """For each tile of a slide, row by row, 1 if `unpacked` decodes it where it is stored."""
    touched = np.zeros([math.ceil(side / tile_px) for side in shape_px], np.uint8)
    touched[tuple(at * PATCH_PX // tile_px for at in np.nonzero(patches))] = 1
    span = 2 * math.ceil(reach_px / tile_px) + 1
    return np.asarray(cv2.dilate(touched, np.ones((span, span), np.uint8)).ravel())


def _tile(slide: TiledSlide, number: int, kind: int = 1) -> NDArray[np.uint8]:
    if kind == UNPACKED:
        return np.fromfile(slide.folder / f"{number}.rgb", np.uint8).reshape(slide.tile_px, -1, 3)
    return np.asarray(imagecodecs.jpeg8_decode((slide.folder / f"{number}.jpg").read_bytes()))


def _window(source: Source, corner_px: tf.Tensor, side_px: int) -> tf.Tensor:
    tile_px = source.tile_px
    ys, xs = (
        _mirrored(corner_px[axis] + tf.range(side_px), source.shape_px[axis]) for axis in (0, 1)
    )
    rows, columns = (
        tf.range(tf.reduce_min(at) // tile_px, tf.reduce_max(at) // tile_px + 1) for at in (ys, xs)
    )
    tiles_across = (source.shape_px[1] + tile_px - 1) // tile_px
    tiles = _decode(source, tf.reshape(rows[:, None] * tiles_across + columns, [-1]))

    # Picking whole lines of tiles lays them side by side without a slow transposition.
    across = tf.size(columns)
    tile_of_line = (ys // tile_px - rows[0])[:, None] * across + tf.range(across)
    lines = tf.gather(
        tf.reshape(tiles, [-1, tile_px * 3]), tile_of_line * tile_px + (ys % tile_px)[:, None]
    )
    band = tf.reshape(lines, [side_px, -1, 3])
    xs -= columns[0] * tile_px
    return tf.cond(
        xs[-1] - xs[0] == side_px - 1,  # nothing is mirrored, and a slice is far quicker
        lambda: tf.slice(band, [0, xs[0], 0], [-1, side_px, 3]),
        lambda: tf.gather(band, xs, axis=1),
    )


def _mirrored(positions: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    folded = positions % (2 * length)
    return tf.minimum(folded, 2 * length - 1 - folded)


def _decode(source: Source, numbers: tf.Tensor) -> tf.Tensor:
    stored = tf.io.decode_raw(tf.io.read_file(source.folder + STORED_FILE), tf.uint8)
    shape = [source.tile_px, source.tile_px, 3]

    def decode_one(number: tf.Tensor) -> tf.Tensor:
        def read(suffix: str) -> tf.Tensor:
            return tf.io.read_file(source.folder + tf.strings.as_string(number) + suffix)

        by_kind = {
            0: lambda: tf.fill(shape, tf.constant(GLASS, tf.uint8)),
            1: lambda: tf.io.decode_jpeg(read(".jpg"), 3, dct_method="INTEGER_ACCURATE"),
            UNPACKED: lambda: tf.reshape(tf.io.decode_raw(read(".rgb"), tf.uint8), shape),
        }
        return tf.switch_case(tf.cast(stored[number], tf.int32), by_kind)

    return tf.map_fn(decode_one, numbers, fn_output_signature=tf.uint8)
