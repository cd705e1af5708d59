"""Reads a trained Keras network as a list of steps that give the same answers with less work.

Batch norms are folded into their convolutions. A 1 x 1 convolution moves ahead of any average or
blur before it, which then has fewer channels to work on. Any other layer is run as it is.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from numpy.typing import NDArray

from lungtmb.learning import runtime

Tensors = list[tf.Tensor]
RELUS = {None: tf.nn.relu, 6: tf.nn.relu6}  # by their ceiling
CHANNEL_AXES = (-1, 3)


class Step(NamedTuple):
    """One operation of a network."""

    run: Callable[..., tf.Tensor]  # of its inputs, then its weights
    inputs: Sequence[int]  # 0 is the image, and n is the output of the nth step
    weights: Sequence[NDArray[Any]] = ()
    layer: Any = None  # whose window and padding it has; None if it treats each position alone


def steps_of(network: keras.Model) -> list[Step]:
    """The steps from a network's image to its output, in order."""
    steps: list[Step] = []

    def add(step: Step) -> int:
        steps.append(step)
        return len(steps)

    @cache
    def made(tensor: KerasTensor) -> int:
        """The number of the step that makes `tensor`, added after all those that it needs."""
        if tensor is network.input:
            return 0
        relu, normed = _peeled(tensor, _is_plain_relu)
        norm, convolved = _peeled(normed, _is_channel_norm)
        convolution, source = _peeled(convolved, _is_linear)
        if not convolution:
            layer, inputs = _origin(tensor)
            weights = [np.asarray(each) for each in getattr(layer, "weights", [])]
            return add(Step(partial(_call, tensor), [*map(made, inputs)], weights, layer))
        kernel, bias = (
            each.astype(convolution.compute_dtype) for each in _folded_weights(convolution, norm)
        )
        finish = partial(_finish, activation=RELUS[relu.max_value] if relu else None)
        strides, padding = convolution.strides, convolution.padding.upper()
        is_depthwise = type(convolution) is layers.DepthwiseConv2D
        if (
            convolution.kernel_size == strides == (1, 1)
            and not is_depthwise
            and _is_smoothed(source)
        ):
            return add(Step(finish, [mixed(source, kernel)], [bias]))
        if padding == "VALID" and _pads_as_same(source, convolution):
            (source,), padding = _origin(source)[1], "SAME"
        convolve = _convolve_each if is_depthwise else _convolve
        run = partial(convolve, strides=strides, padding=padding, finish=finish)
        return add(Step(run, [made(source)], [kernel, bias], convolution))

    def mixed(tensor: KerasTensor, kernel: NDArray[Any]) -> int:
        """The same for a 1 x 1 convolution of `tensor`, which is done before any smoothing."""
        layer, inputs = _origin(tensor)
        if type(layer) in (layers.AveragePooling2D, layers.Cropping2D):
            return add(Step(layer.call, [mixed(inputs[0], kernel)], [], layer))
        if _is_blur(layer):
            taps = layer.get_weights()[0][:, :, :1].repeat(kernel.shape[-1], 2).astype(kernel.dtype)
            return add(Step(_convolve_each, [mixed(inputs[0], kernel)], [taps], layer))
        if _is_smoothed(tensor):  # in parts, side by side
            parts = np.split(kernel, np.cumsum([x.shape[-1] for x in inputs[:-1]]), axis=2)
            return add(Step(lambda *terms: sum(terms[1:], terms[0]), [*map(mixed, inputs, parts)]))
        return add(Step(_convolve, [made(tensor)], [kernel]))

    made(network.output)
    return steps


def weights_of(steps: Iterable[Step]) -> Tensors:
    """The steps' weights, in order. Like networks share a function that takes them."""
    return [tf.constant(each) for step in steps for each in step.weights]


def run_steps(
    steps: Iterable[Step],
    image: tf.Tensor,
    weights: Tensors,
    prepared: Callable[[Step, Tensors], Tensors] = lambda _, inputs: inputs,
) -> tf.Tensor:
    """The network's output in float32. `prepared` may change each step's inputs."""
    values, unused = [tf.cast(image, tf.float32)], iter(weights)
    for step in steps:
        inputs = prepared(step, [values[each] for each in step.inputs])
        values.append(step.run(*inputs, *islice(unused, len(step.weights))))
    return tf.cast(values[-1], tf.float32)


def call_unchecked(compiled: Any, *arguments: tf.Tensor) -> Tensors:
    """The outputs of a concrete function. Checking each argument would outlast a small network."""
    return list(compiled.inference_fn.call_flat(*arguments, *compiled.captured_inputs))


def _node(tensor: KerasTensor) -> Any:
    """The call that made `tensor`. Keras has no public way back from a tensor."""
    operation, call, _ = tensor._keras_history
    return operation._inbound_nodes[call]


def _origin(tensor: KerasTensor) -> tuple[Any, list[KerasTensor]]:
    """The layer or Keras operation that made `tensor`, and its inputs."""
    return _node(tensor).operation, _node(tensor).input_tensors


def _peeled(tensor: KerasTensor, is_sought: Callable[[Any], bool]) -> tuple[Any, KerasTensor]:
    """The layer that made `tensor` and its input if that layer is sought, or None and `tensor`."""
    layer, inputs = _origin(tensor)
    as_in_training = _node(tensor).arguments.kwargs.get("training")
    return (layer, inputs[0]) if is_sought(layer) and not as_in_training else (None, tensor)


def _call(tensor: KerasTensor, *values: tf.Tensor) -> tf.Tensor:
    """What made `tensor`, called on other inputs and then other weights."""
    layer, inputs = _origin(tensor)
    arguments, keywords = _node(tensor).arguments.fill_in(
        dict(zip(map(id, inputs), values, strict=False))
    )
    weights = zip(getattr(layer, "weights", []), values[len(inputs) :], strict=True)
    with keras.StatelessScope(list(weights)):
        return keras.tree.flatten(layer(*arguments, **keywords))[tensor._keras_history[2]]


def _is_plain_relu(layer: Any) -> bool:
    is_relu = type(layer) is layers.ReLU and layer.max_value in RELUS
    return is_relu and layer.negative_slope == layer.threshold == 0


def _is_channel_norm(layer: Any) -> bool:
    return type(layer) is layers.BatchNormalization and layer.axis in CHANNEL_AXES


def _is_linear(layer: Any) -> bool:
    """Whether the layer is a plain convolution without an activation."""
    return (
        type(layer) in (layers.Conv2D, layers.DepthwiseConv2D)
        and (getattr(layer, "groups", 1), *layer.dilation_rate) == (1, 1, 1)
        and layer.data_format == "channels_last"
        and layer.activation is keras.activations.linear
    )


def _pads_as_same(tensor: KerasTensor, convolution: Any) -> bool:
    """Whether `tensor` was padded just as the convolution would pad it, without a copy."""
    layer, inputs = _origin(tensor)
    if type(layer) is not layers.ZeroPadding2D or None in (sides := inputs[0].shape[1:3]):
        return False
    windows = zip(sides, convolution.kernel_size, convolution.strides, strict=True)
    spare = [kernel - (side % stride or stride) for side, kernel, stride in windows]
    return bool(layer.padding == tuple((each // 2, each - each // 2) for each in spare))


def _is_smoothed(tensor: KerasTensor) -> bool:
    """Whether `tensor`, or some of the channels that it joins, came from an average or a blur."""
    layer, inputs = _origin(tensor)
    if type(layer) in (layers.Concatenate, layers.Cropping2D):
        return getattr(layer, "axis", -1) in CHANNEL_AXES and any(map(_is_smoothed, inputs))
    return type(layer) is layers.AveragePooling2D or _is_blur(layer)


def _is_blur(layer: Any) -> bool:
    """Whether the layer does no more than filter every channel alike."""
    if type(layer) is not layers.DepthwiseConv2D or layer.use_bias or not _is_linear(layer):
        return False
    plain = (layer.strides, layer.depth_multiplier, layer.padding) == ((1, 1), 1, "valid")
    return plain and not np.ptp(layer.get_weights()[0], 2).any()


def _convolve(
    x: tf.Tensor,
    kernel: tf.Tensor,
    *bias: tf.Tensor,
    strides: Sequence[int] = (1, 1),
    padding: str = "VALID",
    finish: Callable[..., tf.Tensor] = tf.identity,
) -> tf.Tensor:
    """A convolution with its `finish`, which TensorFlow fuses into one operation."""
    x = tf.cast(x, kernel.dtype)
    if runtime.configure() == "GPU" or x.shape[0] != 1:
        return finish(tf.nn.conv2d(x, kernel, strides, padding), *bias)
    # Without AVX-512, oneDNN is 500 times slower on a batch of one image, but not of one volume.
    x, kernel = tf.expand_dims(x, 0), tf.expand_dims(kernel, 0)
    return tf.squeeze(finish(tf.nn.conv3d(x, kernel, [1, 1, *strides, 1], padding), *bias), 0)


def _convolve_each(
    x: tf.Tensor,
    kernel: tf.Tensor,
    *bias: tf.Tensor,
    strides: Sequence[int] = (1, 1),
    padding: str = "VALID",
    finish: Callable[..., tf.Tensor] = tf.identity,
) -> tf.Tensor:
    """The same for a depthwise convolution."""
    x = tf.cast(x, kernel.dtype)
    return finish(tf.nn.depthwise_conv2d(x, kernel, [1, *strides, 1], padding), *bias)


def _finish(x: tf.Tensor, bias: tf.Tensor, activation: Callable[..., Any] | None) -> tf.Tensor:
    x = tf.nn.bias_add(x, bias)
    return activation(x) if activation else x


def _folded_weights(
    convolution: layers.Conv2D | layers.DepthwiseConv2D, norm: layers.BatchNormalization | None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The kernel and bias that do the work of a convolution and of any batch norm after it."""
    kernel = np.asarray(convolution.kernel)
    filters = (
        kernel.shape[2:] if isinstance(convolution, layers.DepthwiseConv2D) else kernel.shape[3:]
    )

    def array(weight: keras.Variable | None, otherwise: float = 0) -> NDArray[np.float32]:
        absent = np.full(np.prod(filters), otherwise, np.float32)
        return absent if weight is None else np.asarray(weight)

    bias = array(convolution.bias)
    if norm is None:
        return kernel, bias
    scale = array(norm.gamma, 1) / np.sqrt(array(norm.moving_variance) + norm.epsilon)
    shift = array(norm.beta) + (bias - array(norm.moving_mean)) * scale
    return kernel * scale.reshape(filters), shift
