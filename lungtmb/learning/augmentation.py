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
from lungtmb.learning.transforms import augment_color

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
    images = orient(images, orientations) / 255
    images = augment_stain(images, draws[:, :3], limits.stain)
    images = augment_color(images, draws[:, 3:7], limits)
    return 255 * defocus(images, draws[:, 7], limits.blur_px), targets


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


def augment_stain(images: tf.Tensor, draws: tf.Tensor, limit: float) -> tf.Tensor:
    """Scales each Lab channel's distance from white, as more or less dye does; glass stays.

    Images lie in [0, 1]. `draws` has three numbers in [-1, 1] for each. Converting every pixel
    to Lab would cost as much as a small network, so a few H&E colours are converted, and the
    images get the linear map that moves those colours most nearly alike.
    """
    if limit == 0:
        return images
    dye = tfio.experimental.color.rgb_to_lab(STAINED_COLORS) - WHITE_LAB
    moved = tfio.experimental.color.lab_to_rgb(WHITE_LAB + dye * (1 + limit * draws[:, None]))
    change = tf.matmul(np.linalg.pinv(1 - STAINED_COLORS), moved - STAINED_COLORS)
    pixels = tf.reshape(images, [images.shape[0], -1, 3])
    return images + tf.reshape(tf.matmul(1 - pixels, change), images.shape)


def defocus(images: tf.Tensor, draws: tf.Tensor, sigma_px: float) -> tf.Tensor:
    """Blends each image towards a blurred copy by its draw; a negative draw leaves it sharp."""
    if sigma_px == 0:
        return images
    side = 2 * math.ceil(2 * sigma_px) + 1
    blurred = tfio.experimental.filter.gaussian(images, side, sigma_px, mode="SYMMETRIC")
    return images + tf.nn.relu(draws)[:, None, None, None] * (blurred - images)
