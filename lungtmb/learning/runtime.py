"""Sets TensorFlow up for this machine. Call `configure` before building a network."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import keras
import tensorflow as tf
from keras.src.random import seed_generator
from tensorflow.python.eager import context

_BFLOAT16_COMPUTE_CAPABILITY = (8, 0)


@cache
def configure() -> str:
    """Turns on repeatable arithmetic, and on a GPU mixed precision. Returns "GPU" or "CPU"."""
    tf.config.experimental.enable_op_determinism()
    gpus = tf.config.list_physical_devices("GPU")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    if gpus:
        details = tf.config.experimental.get_device_details(gpus[0])
        modern = details.get("compute_capability", (0, 0)) >= _BFLOAT16_COMPUTE_CAPABILITY
        keras.config.set_dtype_policy("mixed_bfloat16" if modern else "mixed_float16")
    return "GPU" if gpus else "CPU"


def seed_keras(seed: int) -> None:
    """Seeds the starting weights and the dropout of the networks that are built next."""
    keras.utils.set_random_seed(seed)
    # Layers take their seeds from Python's shared generator, which a Dask worker also draws from.
    # Keras has no public way to give them another.
    seed_generator.python_random = random.Random(seed)


@contextmanager
def inference_precision() -> Iterator[None]:
    """A context in which networks are built for inference: in float16 on a GPU.

    bfloat16 suits training, but changes the class of too many patches of a map.
    """
    on_gpu, usual = configure() == "GPU", keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_float16" if on_gpu else usual)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(usual)


def arithmetic() -> tuple[str, ...]:
    """The device, precision and library versions, which shape a network's numbers.

    They belong in the key of any stored result of a network.
    """
    return configure(), keras.config.dtype_policy().name, tf.__version__, keras.__version__


def repeatable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles `function` so that a CPU runs its operations one after another.

    Op determinism is not enough: a sum of three gradients starts from whichever buffer is free
    first, so under load it rounds differently. Each operation still uses every core.
    """
    compiled: Callable[..., Any] = tf.function(function, autograph=False)
    if configure() == "GPU":  # which that executor does not support
        return compiled

    # In large graphs the memory optimiser adds nodes that this executor refuses, and TensorFlow
    # has no public switch for it.
    eager = context.context()
    config = eager.config
    rewrites = config.graph_options.rewrite_options
    rewrites.memory_optimization = rewrites.NO_MEM_OPT
    options = context.FunctionCallOptions("SINGLE_THREADED_EXECUTOR", config)

    def in_fixed_order(*arguments: Any) -> Any:
        usual, eager.function_call_options = eager.function_call_options, options
        try:
            return compiled(*arguments)
        finally:
            eager.function_call_options = usual

    return in_fixed_order
