"""Sets TensorFlow up for this machine. Call `configure` before building a network."""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import keras
import tensorflow as tf
from keras.src.random import seed_generator
from keras.src.utils.naming import reset_uids
from tensorflow.python.eager import context

from lungtmb.learning.startup import POOL_VARIABLE, THREADS_PER_FIT

BFLOAT16_COMPUTE_CAPABILITY = (8, 0)
SMALL_STEP = 500_000  # pixels in a batch, times the network's width
BUILDING = threading.RLock()  # all threads draw their layers' seeds from one generator


@cache
def configure() -> str:
    """Turns on repeatable arithmetic, and on a GPU mixed precision. Returns "GPU" or "CPU"."""
    tf.config.experimental.enable_op_determinism()
    gpus = tf.config.list_physical_devices("GPU")
    for gpu in gpus:
        with suppress(RuntimeError):  # too late, in a notebook that has already used the GPU
            tf.config.experimental.set_memory_growth(gpu, True)
    if gpus:
        details = tf.config.experimental.get_device_details(gpus[0])
        modern = details.get("compute_capability", (0, 0)) >= BFLOAT16_COMPUTE_CAPABILITY
        keras.config.set_dtype_policy("mixed_bfloat16" if modern else "mixed_float16")
    return "GPU" if gpus else "CPU"


def fits_at_once(batch_px: int, width: float) -> int:
    """How many networks of this size to train side by side: two small ones on a CPU, or else one.

    One such network leaves a second core mostly idle. Each gets the weights that it would alone.
    """
    pool = tf.config.threading.get_inter_op_parallelism_threads() or os.getenv(POOL_VARIABLE) or 0
    has_room = int(pool) >= 2 * THREADS_PER_FIT
    return 2 if batch_px * width <= SMALL_STEP and has_room and configure() == "CPU" else 1


def restart_layer_names() -> None:
    """Numbers this thread's layers anew, so that a saved file is the same whichever thread made it.

    Networks from before and after may then share names, and so cannot be joined into one.
    """
    reset_uids()


def seed_keras(seed: int) -> None:
    """Seeds the starting weights and the dropout of the networks that are built next."""
    # Op determinism wants a global seed. Setting it again, outside a graph, would discard the
    # compiled steps of a fit in another thread.
    if context.global_seed() is None:
        tf.random.set_seed(0)
    with tf.Graph().as_default():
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


def numeric_environment() -> tuple[str, ...]:
    """The device, precision and library versions, which shape a network's numbers.

    They belong in the key of any stored result of a network.
    """
    return configure(), keras.config.dtype_policy().name, tf.__version__, keras.__version__


class repeatable:  # noqa: N801 - a decorator
    """A compiled function, whose operations a CPU runs one after another.

    Op determinism is not enough: a sum of three gradients starts from whichever buffer is free
    first, so under load it rounds differently. Each operation still uses every core.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._compiled = tf.function(function, autograph=False)
        # In large graphs the memory optimiser adds nodes that this executor refuses, and
        # TensorFlow has no public switch for it.
        config = context.context().config
        rewrites = config.graph_options.rewrite_options
        rewrites.memory_optimization = rewrites.NO_MEM_OPT
        self._options = context.FunctionCallOptions("SINGLE_THREADED_EXECUTOR", config)

    def __call__(self, *arguments: Any) -> Any:
        with self._executor():
            return self._compiled(*arguments)

    def graph(self, *arguments: Any) -> tf.Graph:
        """The graph for such arguments, which is not run."""
        with self._executor():  # which decides how a branch is traced
            return self._compiled.get_concrete_function(*arguments).graph

    @contextmanager
    def _executor(self) -> Iterator[None]:
        eager = context.context()
        usual = eager.function_call_options
        if configure() == "CPU":  # the only device that this executor supports
            eager.function_call_options = self._options
        try:
            yield
        finally:
            eager.function_call_options = usual
