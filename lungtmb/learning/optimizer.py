"""AdamW with a warm-up and a cosine decay, by which every network is trained."""

import math
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from lungtmb.learning.settings import FitSettings

WARMUP_SHARE = 0.05
UNDECAYED = ("bias", "beta", "gamma")  # in a variable's name


class Optimizer:
    """Keras's AdamW on a network's weights laid end to end, which gives the same updates.

    Keras spends dozens of operations on each variable. For a small network with a hundred
    variables, they would be most of the graph, and of the time that it takes to compile.
    """

    def __init__(self, network: keras.Model, settings: FitSettings) -> None:
        steps = settings.rounds * settings.steps_per_round
        warmup = int(WARMUP_SHARE * steps)
        self.schedule = keras.optimizers.schedules.CosineDecay(
            0.0, steps - warmup, warmup_target=settings.learning_rate, warmup_steps=warmup
        )
        groups: dict[str, list[keras.Variable]] = {}
        for weight in network.trainable_variables:
            is_decayed = not any(name in weight.name for name in UNDECAYED)
            groups.setdefault("kernels" if is_decayed else "biases", []).append(weight)
        self._groups = list(groups.values())
        self._joined = [keras.Variable(_joined(own), name=name) for name, own in groups.items()]
        self._adamw = keras.optimizers.AdamW(weight_decay=settings.weight_decay)
        self._adamw.exclude_from_weight_decay(var_names=["biases"])
        if network.compute_dtype == "float16":  # whose small gradients would round to zero
            self._adamw = keras.optimizers.LossScaleOptimizer(self._adamw)
        self._adamw.build(self._joined)
        self.variables = self._adamw.variables  # its state, for a checkpoint

    def minimize(self, compute_loss: Callable[[], tf.Tensor]) -> tf.Tensor:
        """The loss, after which the weights have taken one step down its gradient."""
        with tf.GradientTape() as tape:
            loss = compute_loss()
            scaled = self._adamw.scale_loss(loss)
        gradients = tape.gradient(scaled, self._groups, unconnected_gradients="zero")
        for joined, weights in zip(self._joined, self._groups, strict=True):
            joined.assign(_joined(weights))  # a checkpoint may have changed them
        self._adamw.learning_rate = self.schedule(self._adamw.iterations)
        self._adamw.apply(list(map(_joined, gradients)))
        for joined, weights in zip(self._joined, self._groups, strict=True):
            parts = tf.split(joined, [math.prod(weight.shape) for weight in weights])
            for weight, part in zip(weights, parts, strict=True):
                value = tf.reshape(part, weight.shape)
                weight.assign(weight.constraint(value) if weight.constraint else value)
        return loss


def _joined(arrays: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(each, [-1]) for each in arrays], axis=0)
