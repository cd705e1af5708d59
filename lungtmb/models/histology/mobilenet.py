"""MobileNetV2's first ten blocks without padding: a replica that fine-tunes on few annotations.

Layers have Keras's names for them, by which `start_mobilenet` finds their ImageNet weights.
"""

import math

import keras
from keras import KerasTensor, layers

from lungtmb.learning.imagenet import TIMM_NORM_EPSILON, imagenet_rescaling
from lungtmb.models.histology.settings import HistologyNetwork

STEM_FILTERS, EXPANSION = 32, 6
BLOCK_FILTERS = [16, 24, 24, 32, 32, 32, 64, 64, 64, 64]
HALVING_BLOCKS = (1, 3)  # block 6 keeps stride 1, so that patches stay 8 px apart


def build_mobilenet(settings: HistologyNetwork, classes: int) -> keras.Model:
    """One replica, from RGB in 0 to 255 to logits for every patch."""

    def normed(x: KerasTensor, convolution: layers.Layer, name: str = "") -> KerasTensor:
        name = name or f"{convolution.name}_BN"
        return layers.BatchNormalization(epsilon=TIMM_NORM_EPSILON, name=name)(convolution(x))

    def mixed(x: KerasTensor, filters: int, name: str) -> KerasTensor:
        return normed(x, layers.Conv2D(filters, 1, use_bias=False, name=name))

    def scaled(filters: int) -> int:
        return math.ceil(filters * settings.width)

    image = keras.Input((None, None, 3))
    stem = layers.Conv2D(scaled(STEM_FILTERS), 3, 2, use_bias=False, name="Conv1")
    x = layers.ReLU(6)(normed(imagenet_rescaling()(image), stem, "bn_Conv1"))
    for block, filters in enumerate(BLOCK_FILTERS):
        name, before = f"block_{block}" if block else "expanded_conv", x
        if block:
            x = layers.ReLU(6)(mixed(x, EXPANSION * x.shape[-1], f"{name}_expand"))
        stride = 2 if block in HALVING_BLOCKS else 1
        depthwise = layers.DepthwiseConv2D(3, stride, use_bias=False, name=f"{name}_depthwise")
        x = mixed(layers.ReLU(6)(normed(x, depthwise)), scaled(filters), f"{name}_project")
        if block and filters == BLOCK_FILTERS[block - 1]:
            x = layers.Add(name=f"{name}_add")([layers.Cropping2D(1)(before), x])
    # Random logits would send large, meaningless gradients into good starting weights.
    classifier = layers.Conv2D(classes, 1, kernel_initializer="zeros", dtype="float32")
    return keras.Model(image, classifier(layers.Dropout(settings.dropout)(x)))
