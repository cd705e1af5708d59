"""Stain and focus perturbation: the one module that uses tensorflow-io."""

import math
import warnings

import tensorflow as tf

with warnings.catch_warnings():
    # Its native plug-ins do not load with current TensorFlow; the operations here need none.
    warnings.filterwarnings("ignore", "unable to load libtensorflow_io_plugins")
    warnings.filterwarnings("ignore", "file system plugins are not loaded")
    import tensorflow_io as tfio

WHITE_LAB = (100.0, 0.0, 0.0)


def perturb_stain(images: tf.Tensor, draws: tf.Tensor, limit: float) -> tf.Tensor:
    """Scales each Lab channel's distance from white, as more or less dye does; glass stays.

    Images lie in [0, 1]. `draws` has three numbers in [-1, 1] for each.
    """
    if limit == 0:
        return images
    dye = tfio.experimental.color.rgb_to_lab(images) - WHITE_LAB
    return tfio.experimental.color.lab_to_rgb(WHITE_LAB + dye * (1 + limit * draws[:, None, None]))


def defocus(images: tf.Tensor, draws: tf.Tensor, sigma_px: float) -> tf.Tensor:
    """Blends each image towards a blurred copy by its draw; a negative draw leaves it sharp."""
    if sigma_px == 0:
        return images
    side = 2 * math.ceil(2 * sigma_px) + 1
    blurred = tfio.experimental.filter.gaussian(images, side, sigma_px, mode="SYMMETRIC")
    return images + tf.nn.relu(draws)[:, None, None, None] * (blurred - images)
