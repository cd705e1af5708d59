"""LungCNN-Histo: Inception V3 without padding, so one pass classifies a whole block of patches.

With no padding, a patch's output depends on its own context alone, wherever the block is cut.
"""

from collections.abc import Sequence

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from lungtmb.models.histology.mobilenet import build_mobilenet
from lungtmb.models.histology.settings import HistologyNetwork, ProbeSettings
from lungtmb.slides.settings import PATCH_PX

BASE_CONTEXT_PX = 143  # through Mixed_6a
FACTORIZED_CONTEXT_PX = 96  # added by each of Mixed_6b to 6e
MIN_FILTERS = 8

Conv = tuple[int, int | tuple[int, int]]  # filters at full width, and kernel
ROW, COLUMN = (1, 7), (7, 1)


def window_px(patches: int, context_px: int) -> int:
    """The side in pixels of the input whose output has a side of `patches`."""
    return context_px + PATCH_PX * (patches - 1)


def margin_px(context_px: int) -> int:
    """The pixels by which a window starts before its first patch, to centre its context on it."""
    return context_px // 2 - PATCH_PX // 2


def build_network(settings: HistologyNetwork, classes: int) -> keras.Model:
    """One replica, from RGB in 0 to 255 to logits for every patch. Layers have timm's names."""
    if settings.backbone == "MobileNetV2":
        return build_mobilenet(settings, classes)

    def convs(x: KerasTensor, name: str, *chain: Conv, strides: int = 1) -> KerasTensor:
        for number, (filters, kernel) in enumerate(chain, start=1):
            unit = f"{name}_{number}" if len(chain) > 1 else name
            scaled = max(MIN_FILTERS, round(filters * settings.width))
            x = layers.Conv2D(scaled, kernel, strides, use_bias=False, name=f"{unit}.conv")(x)
            x = layers.ReLU()(layers.BatchNormalization(name=f"{unit}.bn")(x))
        return x

    def mixed(x: KerasTensor, name: str, pool_filters: int, **branches: list[Conv]) -> KerasTensor:
        pooled = convs(layers.AveragePooling2D(3, 1)(x), f"{name}.branch_pool", (pool_filters, 1))
        outputs = [convs(x, f"{name}.{key}", *branch) for key, branch in branches.items()]
        reaches = [_reach(branch) for branch in branches.values()]
        return _join([*outputs, pooled], [*reaches, 1], name)

    image = keras.Input((None, None, 3))
    x = convs(layers.Rescaling(1 / 127.5, -1)(image), "Conv2d_1a_3x3", (32, 3), strides=2)
    x = convs(convs(x, "Conv2d_2a_3x3", (32, 3)), "Conv2d_2b_3x3", (64, 3))
    x = convs(layers.MaxPooling2D(3, 2)(x), "Conv2d_3b_1x1", (80, 1))
    x = layers.MaxPooling2D(3, 2)(convs(x, "Conv2d_4a_3x3", (192, 3)))
    wide: list[Conv] = [(48, 1), (64, 5)]
    deep: list[Conv] = [(64, 1), (96, 3), (96, 3)]
    for name, pool_filters in {"Mixed_5b": 32, "Mixed_5c": 64, "Mixed_5d": 64}.items():
        x = mixed(x, name, pool_filters, branch1x1=[(64, 1)], branch5x5=wide, branch3x3dbl=deep)
    # Mixed_6a keeps stride 1, so that patches stay 8 px apart.
    x = layers.Concatenate()(
        [
            convs(x, "Mixed_6a.branch3x3", (384, 3)),
            convs(x, "Mixed_6a.branch3x3dbl", *deep[:2]),
            layers.MaxPooling2D(3, 1)(x),
        ]
    )
    factorized = (settings.context_px - BASE_CONTEXT_PX) // FACTORIZED_CONTEXT_PX
    for letter, inner in zip("bcde"[:factorized], (128, 160, 160, 192), strict=False):
        once: list[Conv] = [(inner, 1), (inner, ROW), (192, COLUMN)]
        twice: list[Conv] = [
            (inner, 1),
            (inner, COLUMN),
            (inner, ROW),
            (inner, COLUMN),
            (192, ROW),
        ]
        name = f"Mixed_6{letter}"
        x = mixed(x, name, 192, branch1x1=[(192, 1)], branch7x7=once, branch7x7dbl=twice)
    x = layers.Dropout(settings.dropout)(x)
    return keras.Model(image, layers.Conv2D(classes, 1, dtype="float32")(x))


def build_probe(settings: ProbeSettings, classes: int) -> keras.Model:
    """The probe: like a replica, but linear in the features of a layer blurred at each radius."""
    whole = HistologyNetwork(context_px=settings.layer.replica_context_px, width=1, dropout=0)
    backbone = build_network(whole, classes)
    features, radii = backbone.get_layer(settings.layer.name).output, settings.radii_cells
    x = _join([_blurred(features, radius) for radius in radii], radii, "blurred")
    return keras.Model(backbone.input, layers.Conv2D(classes, 1, dtype="float32")(x))


def build_probe_shares(probe: keras.Model, replicas: int) -> keras.Model:
    """A further classifier for each replica, from the probe's features to logits."""
    features = keras.Input(probe.layers[-1].input.shape[1:])
    classifiers = [
        layers.Conv2D(probe.output.shape[-1], 1, dtype="float32") for _ in range(replicas)
    ]
    return keras.Model(features, [classifier(features) for classifier in classifiers])


def with_shares(probe: keras.Model, shares: keras.Model) -> keras.Model:
    """The probe with each share's logits after its own, all from one pass over the features."""
    classifiers = [probe.layers[-1], *shares.layers[1:]]
    kernels, biases = zip(*(classifier.get_weights() for classifier in classifiers), strict=True)
    joint = layers.Conv2D(sum(map(len, biases)), 1, dtype="float32")
    logits = joint(probe.layers[-1].input)
    joint.set_weights([np.concatenate(kernels, axis=-1), np.concatenate(biases)])
    return keras.Model(probe.input, logits)


def labelled_cross_entropy(labels: KerasTensor, logits: KerasTensor) -> KerasTensor:
    """The mean cross-entropy of the labelled patches. A negative label means none."""
    labels = ops.cast(labels, "float32")  # a GPU would leave int32 to the CPU
    truth = ops.cast(labels[..., None] == ops.arange(logits.shape[-1], dtype="float32"), "float32")
    return -ops.sum(truth * ops.log_softmax(logits)) / ops.maximum(ops.sum(truth), 1)


def _blurred(x: KerasTensor, radius: int) -> KerasTensor:
    """`x` blurred by a Gaussian that ends at `radius`, two standard deviations from its centre."""
    if not radius:
        return x
    taps = np.exp(-0.5 * np.linspace(-2, 2, 2 * radius + 1) ** 2)
    for shape in [(len(taps), 1), (1, len(taps))]:
        blur = layers.DepthwiseConv2D(shape, use_bias=False, trainable=False)
        x = blur(x)
        blur.kernel.assign(np.ones(blur.kernel.shape) * (taps / taps.sum()).reshape(*shape, 1, 1))
    return x


def _reach(branch: Sequence[Conv]) -> int:
    """Patches that a branch loses on each side."""
    return sum((kernel if isinstance(kernel, int) else kernel[0]) // 2 for _, kernel in branch)


def _join(outputs: list[KerasTensor], reaches: list[int], name: str) -> KerasTensor:
    spares = [max(reaches) - reach for reach in reaches]
    return layers.Concatenate(name=name)(
        [layers.Cropping2D(n)(x) if n else x for x, n in zip(outputs, spares, strict=True)]
    )
