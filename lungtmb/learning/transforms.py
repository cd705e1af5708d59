"""Colour augmentation, in plain Keras. The caller supplies the randomness."""

import math

import numpy as np
from keras import KerasTensor, ops

from lungtmb.learning.settings import Augmentation

WHITE = 255
RGB_TO_YIQ = np.array(
    [[0.299, 0.596, 0.211], [0.587, -0.274, -0.523], [0.114, -0.322, 0.312]], np.float32
)


def recolor(
    images: KerasTensor, stains: KerasTensor, draws: KerasTensor, limits: Augmentation
) -> KerasTensor:
    """The images restained, and then changed in brightness, contrast, saturation and hue.

    Images lie in 0 to 255. For each, `stains` has a matrix from a pixel's distance from white to
    its change, and `draws` has four numbers in [-1, 1]. All the changes make one affine map.
    """
    brightness, contrast, saturation, hue = ops.unstack(draws, axis=1)
    angle = 2 * math.pi * limits.hue * hue
    chroma = 1 + limits.saturation * saturation
    cos, sin = chroma * ops.cos(angle), chroma * ops.sin(angle)
    one, zero = ops.ones_like(hue), ops.zeros_like(hue)
    turn = ops.reshape(ops.stack([one, zero, zero, zero, cos, sin, zero, -sin, cos], 1), (-1, 3, 3))
    tint = ops.matmul(ops.matmul(RGB_TO_YIQ, turn), np.linalg.inv(RGB_TO_YIQ))
    gain = 1 + limits.contrast * contrast[:, None, None]

    # A CPU sums and adds along whole rows several times quicker than along three channels.
    count, height, width, _ = images.shape
    column_means = ops.mean(ops.reshape(images, (count, height, -1)), axis=1)
    mean = ops.mean(ops.reshape(column_means, (count, width, 3)), axis=1, keepdims=True)
    kept, added = ops.eye(3) - stains, WHITE * ops.sum(stains, axis=1, keepdims=True)
    offset = ops.matmul((1 - gain) * ops.matmul(mean, kept) + added, tint)
    offset += WHITE * limits.brightness * brightness[:, None, None]
    pixels = ops.matmul(ops.reshape(images, (count, -1, 3)), gain * ops.matmul(kept, tint))
    rows = ops.reshape(pixels, (count, height, -1)) + ops.tile(offset, (1, 1, width))
    return ops.reshape(ops.clip(rows, 0, WHITE), images.shape)
