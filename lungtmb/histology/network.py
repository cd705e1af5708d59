"""LungCNN-Histo: Inception V3 without padding, so one pass classifies a whole block of cells.

With no padding, a cell's output depends on its own context alone, wherever the block is cut.
"""

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers, ops

from lungtmb.histology.settings import HistologyNetwork
from lungtmb.slides.settings import CELL_PX

BASE_CONTEXT_PX = 143  # through Mixed_6a
FACTORIZED_CONTEXT_PX = 96  # added by each of Mixed_6b to 6e
MIN_FILTERS = 8

Conv = tuple[int, int | tuple[int, int]]  # filters at full width, and kernel
ROW, COLUMN = (1, 7), (7, 1)


def window_px(cells: int, context_px: int) -> int:
    """The side of the input that gives `cells` outputs."""
    return context_px + CELL_PX * (cells - 1)


def margin_px(context_px: int) -> int:
    """How far a window starts before its first cell, to centre that cell's context on it."""
    return context_px // 2 - CELL_PX // 2


def build_network(settings: HistologyNetwork, classes: int) -> keras.Model:
    """From RGB in 0 to 255 to one row of logits for every 8 px."""

    def convs(x: KerasTensor, *chain: Conv, strides: int = 1) -> KerasTensor:
        for filters, kernel in chain:
            scaled = max(MIN_FILTERS, round(filters * settings.width))
            x = layers.Conv2D(scaled, kernel, strides, use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    def mixed(x: KerasTensor, *branches: Sequence[Conv], pool_filters: int) -> KerasTensor:
        pooled = convs(layers.AveragePooling2D(3, 1)(x), (pool_filters, 1))
        outputs = [convs(x, *branch) for branch in branches]
        reaches = [_reach(branch) for branch in branches]
        return _join([*outputs, pooled], [*reaches, 1])

    image = keras.Input((None, None, 3))
    x = convs(layers.Rescaling(1 / 127.5, -1)(image), (32, 3), strides=2)
    x = layers.MaxPooling2D(3, 2)(convs(x, (32, 3), (64, 3)))
    x = layers.MaxPooling2D(3, 2)(convs(x, (80, 1), (192, 3)))
    for pool_filters in (32, 64, 64):  # Mixed_5b to 5d
        deep = [(64, 1), (96, 3), (96, 3)]
        x = mixed(x, [(64, 1)], [(48, 1), (64, 5)], deep, pool_filters=pool_filters)
    # Mixed_6a keeps stride 1, so that cells stay 8 px apart.
    x = layers.Concatenate()(
        [convs(x, (384, 3)), convs(x, (64, 1), (96, 3)), layers.MaxPooling2D(3, 1)(x)]
    )
    factorized = (settings.context_px - BASE_CONTEXT_PX) // FACTORIZED_CONTEXT_PX
    for inner in (128, 160, 160, 192)[:factorized]:  # Mixed_6b to 6e
        once: list[Conv] = [(inner, 1), (inner, ROW), (192, COLUMN)]
        twice: list[Conv] = [(inner, 1), (inner, COLUMN), (inner, ROW), (inner, COLUMN), (192, ROW)]
        x = mixed(x, [(192, 1)], once, twice, pool_filters=192)
    x = layers.Dropout(settings.dropout)(x)
    return keras.Model(image, layers.Conv2D(classes, 1, dtype="float32")(x))


def labelled_cross_entropy(labels: KerasTensor, logits: KerasTensor) -> KerasTensor:
    """The mean over labelled cells. A negative label means none."""
    truth = ops.cast(labels[..., None] == ops.arange(logits.shape[-1]), "float32")
    return -ops.sum(truth * ops.log_softmax(logits)) / ops.maximum(ops.sum(truth), 1)


def _reach(branch: Sequence[Conv]) -> int:
    """Cells that a branch loses on each side."""
    return sum((kernel if isinstance(kernel, int) else kernel[0]) // 2 for _, kernel in branch)


def _join(outputs: list[KerasTensor], reaches: list[int]) -> KerasTensor:
    spares = [max(reaches) - reach for reach in reaches]
    return layers.Concatenate()(
        [layers.Cropping2D(n)(x) if n else x for x, n in zip(outputs, spares, strict=True)]
    )
