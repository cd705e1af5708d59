"""Colour augmentation, in plain Keras. The caller supplies the randomness."""

import math

import numpy as np
from keras import KerasTensor, ops

from lungtmb.learning.settings import Augmentation

RGB_TO_YIQ = np.array(
    [[0.299, 0.596, 0.211], [0.587, -0.274, -0.523], [0.114, -0.322, 0.312]], np.float32
)


def augment_color(images: KerasTensor, draws: KerasTensor, limits: Augmentation) -> KerasTensor:
    """The images with brightness, contrast, saturation and hue changed, by one affine map each.

    Images lie in [0, 1]. `draws` has four numbers in [-1, 1] for each.
    """
    brightness, contrast, saturation, hue = ops.unstack(draws, axis=1)
    gain = 1 + limits.contrast * contrast
    angle = 2 * math.pi * limits.hue * hue
    chroma = 1 + limits.saturation * saturation
    cos, sin = chroma * ops.cos(angle), chroma * ops.sin(angle)
    one, zero = ops.ones_like(gain), ops.zeros_like(gain)
    turn = ops.reshape(ops.stack([one, zero, zero, zero, cos, sin, zero, -sin, cos], 1), (-1, 3, 3))
    matrix = ops.matmul(ops.matmul(RGB_TO_YIQ, turn), np.linalg.inv(RGB_TO_YIQ))

    pixels = ops.reshape(images, (images.shape[0], -1, 3))
    gain, brightness = gain[:, None, None], brightness[:, None, None]
    mean = ops.matmul(ops.mean(pixels, axis=1, keepdims=True), matrix)
    offset = (1 - gain) * mean + limits.brightness * brightness
    return ops.reshape(ops.clip(ops.matmul(pixels, gain * matrix) + offset, 0, 1), images.shape)
