"""Training batches as a stateless function of seed and step, which makes resuming exact."""

from collections.abc import Callable

import tensorflow as tf

from lungtmb.pipeline.parallel import MOST_THREADS, thread_count

# From a random key to uint8 squares, or embeddings, and their targets.
# Targets of three axes are label grids.
Sampler = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def batches(sample: Sampler, seed: int, first_step: int, last_step: int) -> tf.data.Dataset:
    """For each step from `first_step` until `last_step`: inputs, targets and a random key.

    The key is for `augmented`.
    """

    def batch(step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        keys = tf.random.split(tf.stack([tf.constant(seed, tf.int64), step]))
        return *sample(keys[0]), keys[1]

    # The autotuner sleeps for up to a minute at a time, and closing the stream waits for it.
    options = tf.data.Options()
    options.autotune.enabled = False
    steps = tf.data.Dataset.range(first_step, last_step).with_options(options)
    return steps.map(batch, num_parallel_calls=min(thread_count(), MOST_THREADS)).prefetch(2)


def random_indices(key: tf.Tensor, shape: list[int], counts: tf.Tensor | int) -> tf.Tensor:
    """Uniform whole numbers below `counts`, which broadcasts against `shape`."""
    return tf.random.stateless_uniform(shape, key, 0, tf.int32.max, tf.int32) % counts
