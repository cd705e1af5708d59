"""Fetches and checks pretrained weights in timm's layout, and starts a network from them."""

from collections.abc import Callable
from pathlib import Path

import keras
from keras import layers

from lungtmb.errors import InputError, some_of
from lungtmb.learning.settings import Pretrained
from lungtmb.learning.weights import HUB_FILE, Tensors, checked_sha256, download
from lungtmb.pipeline.locations import local_folder

NORM_PARTS = ["weight", "bias", "running_mean", "running_var"]  # in Keras's order
COUNTER = "num_batches_tracked"  # which PyTorch saves with a batch norm
MOBILENET_STAGE_BLOCKS = [1, 2, 3, 4, 3, 3, 1]
LONG_BRANCH_OF_MIXED_6A = slice(384, 480)


def start_inception(network: keras.Model, pretrained: Pretrained | None) -> keras.Model:
    """LungCNN-Histo's `network`, with any pretrained weights loaded by its layers' names."""
    if pretrained:
        _transfer(network, pretrained, "Inception V3", lambda name: name)
        # Mixed_6a's long branch lacks its last convolution, so Mixed_6b would misread it.
        for layer in network.layers:
            if layer.name.startswith("Mixed_6b") and layer.name.endswith(".conv"):
                kernel = layer.kernel.numpy()
                kernel[:, :, LONG_BRANCH_OF_MIXED_6A] = 0  # only a branch's first is that wide
                layer.kernel.assign(kernel)
        # Random logits would send large, meaningless gradients into the good weights.
        network.layers[-1].kernel.assign(0 * network.layers[-1].kernel)
    return network


def start_mobilenet(network: keras.Model, pretrained: Pretrained | None) -> keras.Model:
    """`network`, with any pretrained weights loaded into its layers of Keras's MobileNetV2."""
    if pretrained:
        # At stride 2 timm pads above and left, and Keras below and right. With every kernel
        # turned by 180°, Keras computes exactly what timm does on the tile turned likewise.
        _transfer(network, pretrained, "MobileNetV2", _mobilenet_names().get, turned=True)
    return network


def weights_file(pretrained: Pretrained) -> Path:
    """The file of the weights, downloaded if need be.

    Raises `InputError` if it cannot be had, or has another checksum.
    """
    if pretrained.name:
        remedy = (
            f"To do without the download, put its {HUB_FILE} in local/inputs, and give `file` in "
            "place of `name` under `pretrained` in params.yaml."
        )
        path = download(pretrained.name, HUB_FILE, remedy, pretrained.sha256)
    else:
        path = local_folder() / "inputs" / str(pretrained.file)
        if not path.is_file():
            raise InputError(f"{path} is not a file. Link the pretrained weights there.")
    remedy = (
        "Fetch it again; or, if these are the weights that you want, change `pretrained.sha256` "
        "in params.yaml."
    )
    checked_sha256(path, pretrained.sha256, remedy)
    return path


def _transfer(
    network: keras.Model,
    pretrained: Pretrained,
    architecture: str,
    timm_name: Callable[[str], str | None],
    turned: bool = False,
) -> None:
    """Fills every layer before the network's head, which follows its last batch norm.

    The file's deeper layers and classifier are left out on purpose, but no part of a used layer.
    """
    norms = [layer for layer in network.layers if isinstance(layer, layers.BatchNormalization)]
    if not norms:
        raise ValueError(f"{network.name} has no batch norm, so it is no {architecture}")
    convolution_of = {id(layer.output): layer for layer in network.layers}
    pairs = [(convolution_of[id(norm.input)], norm) for norm in norms]
    filled = {layer.name for pair in pairs for layer in pair}
    body = network.layers[: network.layers.index(norms[-1])]
    if unfilled := {layer.name for layer in body if layer.weights} - filled:
        raise ValueError(f"{architecture} has no weights for {some_of(sorted(unfilled))}")

    path = weights_file(pretrained)
    refusal = f"{path} is not a safetensors file of timm's {architecture}"
    remedy = "Correct `pretrained` in params.yaml."
    try:
        tensors = Tensors(path)
        for index, (convolution, norm) in enumerate(pairs):
            axes = (2, 3, 0, 1) if isinstance(convolution, layers.DepthwiseConv2D) else (2, 3, 1, 0)
            kernel = tensors.take(f"{timm_name(convolution.name)}.weight").transpose(axes)
            convolution.set_weights([kernel[::-1, ::-1] if turned else kernel])
            norm.set_weights([tensors.take(f"{timm_name(norm.name)}.{p}") for p in NORM_PARTS])
            convolution.trainable = norm.trainable = index >= pretrained.frozen_layers
    except InputError as error:
        raise InputError(f"{refusal}. {remedy}", *error.problems) from error
    except (KeyError, ValueError) as error:
        raise InputError(f"{refusal} ({error!r}). {remedy}") from error
    used = tuple(f"{timm_name(name)}." for name in filled)
    if spare := [n for n in tensors.untaken if n.startswith(used) and not n.endswith(COUNTER)]:
        raise InputError(f"{refusal}: no layer takes {some_of(sorted(spare))}. {remedy}")


def _mobilenet_names() -> dict[str, str]:
    """timm's name for each of Keras's."""
    names = {"Conv1": "conv_stem", "bn_Conv1": "bn1", "Conv_1": "conv_head", "Conv_1_bn": "bn2"}
    blocks = [f"blocks.{s}.{i}" for s, n in enumerate(MOBILENET_STAGE_BLOCKS) for i in range(n)]
    for index, block in enumerate(blocks):
        prefix, parts = f"block_{index}", {"expand": "pw", "depthwise": "dw", "project": "pwl"}
        if index == 0:
            prefix, parts = "expanded_conv", {"depthwise": "dw", "project": "pw"}
        for number, (ours, theirs) in enumerate(parts.items(), start=1):
            names[f"{prefix}_{ours}"] = f"{block}.conv_{theirs}"
            names[f"{prefix}_{ours}_BN"] = f"{block}.bn{number}"
    return names
