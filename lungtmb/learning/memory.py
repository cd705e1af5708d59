"""Measures a network's work, and trains it in less time, or in a fraction of the memory.

`fused` puts one operation in place of each of Keras's batch norms, which passes over its input a
dozen times and keeps two float32 copies of it. A gradient needs what each layer computed: `lean`
keeps only the tensors between stages of the network, and computes each stage again when its
gradient is due. Batches, statistics and gradients are the same up to rounding.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import keras
import tensorflow as tf
from keras import layers

CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
ENDS_OF_A_CONVOLUTION = (layers.BatchNormalization, layers.ReLU, layers.Activation)


class Work(NamedTuple):
    """The size of a training step, counted over its convolutions and dense layers."""

    flop: int  # floating-point operations of the pass and of its gradient
    activations: int  # numbers that those layers put out


def work_of_step(forward_pass: tf.Graph) -> Work:
    """The size of a training step, from the graph of its forward pass on one batch."""
    multiplications = activations = 0
    for operation in forward_pass.get_operations():
        if operation.type in (*CONVOLUTIONS, "MatMul"):
            *places, channels = operation.outputs[0].shape
            multiplications += math.prod(places) * math.prod(operation.inputs[1].shape)
            activations += math.prod(places) * channels
    # Each multiplication has its addition, and the gradient takes twice as many of both.
    return Work(6 * multiplications, activations)


def fused(network: keras.Model) -> Callable[[tf.Tensor], tf.Tensor]:
    """`network(inputs, training=True)` with the same variables, in about half the time."""

    def replace(layer: keras.Layer) -> keras.Layer:
        return _FusedNorm(layer) if _can_be_fused(layer) else layer

    can_be_cloned = isinstance(network, keras.Function | keras.Sequential)  # and no subclass
    if can_be_cloned and any(map(_can_be_fused, network.layers)):
        network = keras.models.clone_model(network, clone_function=replace)
    return partial(network, training=True)


def lean(network: keras.Model) -> Callable[[tf.Tensor], tf.Tensor]:
    """`fused(network)`, for little memory and more time."""
    stages = [_recomputed(stage) for stage in _stages(network)]

    def training_pass(inputs: tf.Tensor) -> tf.Tensor:
        for stage in stages:
            inputs = stage(inputs)
        return inputs

    return training_pass


def _stages(network: keras.Model) -> Iterator[keras.Model]:
    """The network cut wherever one tensor carries everything, with a batch norm in each part."""
    operations = [each for each in network.operations if not isinstance(each, layers.InputLayer)]
    last_reader = {
        id(tensor): place
        for place, operation in enumerate(operations)
        for tensor in keras.tree.flatten(operation.input)
    }
    start, has_norm = network.inputs[0], False
    needed_until = last_reader[id(start)]
    for place, operation in enumerate(operations[:-1]):
        has_norm |= isinstance(operation, layers.BatchNormalization)
        is_waist = needed_until <= place and keras.backend.is_keras_tensor(operation.output)
        if is_waist and has_norm and not isinstance(operations[place + 1], ENDS_OF_A_CONVOLUTION):
            yield keras.Model(start, operation.output)
            start, has_norm = operation.output, False
        for tensor in keras.tree.flatten(operation.output):
            needed_until = max(needed_until, last_reader.get(id(tensor), 0))
    yield keras.Model(start, network.outputs[0])


def _recomputed(stage: keras.Model) -> Callable[[tf.Tensor], tf.Tensor]:
    run = fused(stage)
    # A variable that is no weight is a random state. Dropout would draw another mask if run again.
    is_random = len(stage.variables) > len(stage.weights)
    return run if is_random else tf.recompute_grad(lambda inputs: run(inputs))


def _can_be_fused(layer: keras.Layer) -> bool:
    """A frozen one cannot: on a GPU, its fused gradient is not repeatable."""
    if type(layer) is not layers.BatchNormalization or len(layer.input.shape) != 4:
        return False
    is_usual = layer.axis in (-1, 3) and layer.center and layer.scale and not layer.renorm
    return bool(is_usual and layer.trainable)


class _FusedNorm(layers.Layer):  # type: ignore[misc]
    """A batch norm in training, as one operation. It keeps the latest batch's statistics."""

    def __init__(self, norm: layers.BatchNormalization) -> None:
        super().__init__(dtype=norm.dtype_policy)
        self.norm, self.built = norm, True

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        norm, count = self.norm, math.prod(inputs.shape[:3])
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, norm.gamma.value, norm.beta.value, epsilon=norm.epsilon
        )
        norm.moving_mean.assign(mean)
        norm.moving_variance.assign(variance * ((count - 1) / count))  # Keras divides by the count
        return outputs
