"""Augments a batch inside the training step: orientation, stain, colour and focus.

This is the one module that uses tensorflow-io.
"""

import math
import warnings
from itertools import product

import numpy as np
import tensorflow as tf

from lungtmb.learning.batches import random_indices
from lungtmb.learning.settings import Augmentation
from lungtmb.learning.transforms import recolor

with warnings.catch_warnings():
    # Its native plug-ins do not load with current TensorFlow; the operations here need none.
    warnings.filterwarnings("ignore", "unable to load libtensorflow_io_plugins")
    warnings.filterwarnings("ignore", "file system plugins are not loaded")
    import tensorflow_io as tfio

ORIENTATIONS = 8
WHITE_LAB = (100.0, 0.0, 0.0)
# Both dyes absorb green most. These colours stay clear of the cube's faces, where RGB clips.
STAINED_COLORS = np.array(
    [rgb for rgb in product(np.linspace(0.35, 0.85, 5), repeat=3) if rgb[1] < min(rgb[::2])],
    np.float32,
)


def augmented(
    images: tf.Tensor, targets: tf.Tensor, key: tf.Tensor, limits: Augmentation
) -> tuple[tf.Tensor, tf.Tensor]:
    """A batch of uint8 squares, randomly changed, as float32 in 0 to 255, and its targets.

    Grids of labels are turned with their images. This runs inside the training step, so that a
    GPU does the arithmetic.
    """
    count, keys = images.shape[0], tf.random.split(key)
    orientations = random_indices(keys[0], [count], ORIENTATIONS)
    draws = tf.random.stateless_uniform([count, 8], keys[1], -1, 1)
    if targets.shape.rank == 3:
        targets = tf.cast(orient(targets, orientations), targets.dtype)
    stains = stain_changes(draws[:, :3], limits.stain)
    images = recolor(orient(images, orientations), stains, draws[:, 3:7], limits)
    return defocus(images, draws[:, 7], limits.blur_px), targets


def orient(squares: tf.Tensor, orientations: tf.Tensor) -> tf.Tensor:
    """Each square of a batch, of pixels or labels, as float32 in its orientation from 0 to 7."""
    count, side = squares.shape[:2]
    # A GPU leaves int32 arithmetic, and any gather of uint8, to the CPU.
    each, forward = tf.cast(orientations, tf.int64)[:, None], tf.range(side, dtype=tf.int64)
    flat = tf.reshape(tf.cast(squares, tf.float32), (-1, *squares.shape[3:]))
    # One gather is several times quicker than flipping and transposing in turn.
    rows = tf.where(each % 2 == 1, side - 1 - forward, forward)
    columns = tf.where(each // 2 % 2 == 1, side - 1 - forward, forward)
    swapped = each // 4 == 1
    rows = tf.where(swapped, rows, side * rows) + side**2 * tf.range(count, dtype=tf.int64)[:, None]
    columns = tf.where(swapped, side * columns, columns)
    return tf.gather(flat, rows[:, :, None] + columns[:, None])


def stain_changes(draws: tf.Tensor, limit: float) -> tf.Tensor:
    """For each image, a matrix from a pixel's distance from white to its change in colour.

    It scales each Lab channel's distance from white, as more or less dye does; glass stays.
    `draws` has three numbers in [-1, 1] for each image. Converting every pixel to Lab would cost
    as much as a small network, so a few H&E colours are converted, and the matrix is the one that
    moves those colours most nearly alike.
    """
    if limit == 0:
        return tf.zeros([draws.shape[0], 3, 3])
    dye = tfio.experimental.color.rgb_to_lab(STAINED_COLORS) - WHITE_LAB
    moved = tfio.experimental.color.lab_to_rgb(WHITE_LAB + dye * (1 + limit * draws[:, None]))
    return tf.matmul(np.linalg.pinv(1 - STAINED_COLORS), moved - STAINED_COLORS)


def defocus(images: tf.Tensor, draws: tf.Tensor, sigma_px: float) -> tf.Tensor:
    """Blends each image towards a blurred copy by its draw; a negative draw leaves it sharp."""
    if sigma_px == 0:
        return images
    reach = math.ceil(2 * sigma_px)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1, dtype=np.float32) / sigma_px) ** 2)
    taps /= taps.sum()

    def blurred_along(axis: int, pixels: tf.Tensor) -> tf.Tensor:
        # Mirrors the edges, several times quicker than `tf.pad` does.
        whole = (slice(None),) * axis
        first, last = (
            tf.reverse(pixels[*whole, edge], [axis]) for edge in (np.s_[:reach], np.s_[-reach:])
        )
        kernel = np.expand_dims(np.outer(taps, np.ones(pixels.shape[3])), (2 - axis, 3))
        padded = tf.concat([first, pixels, last], axis)
        return tf.nn.depthwise_conv2d(padded, kernel.astype(np.float32), [1, 1, 1, 1], "VALID")

    # Taken as channels, a row's pixels fill the processor's vectors.
    down = blurred_along(1, tf.reshape(images, [*images.shape[:2], 1, -1]))
    blurred = blurred_along(2, tf.reshape(down, images.shape))
    return images + tf.nn.relu(draws)[:, None, None, None] * (blurred - images)
