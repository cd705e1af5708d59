"""Runs a network without padding down an image, a band of rows at a time.

Each step keeps the last rows of its input for the next band, so no row is computed twice. A band
holds only the columns that wanted patches depend on, laid side by side. What a network makes of
the joins, or of rows that it has not yet been given, never reaches a wanted patch.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

from lungtmb.errors import LungtmbError
from lungtmb.learning import runtime
from lungtmb.learning.steps import Step, Tensors, call_unchecked, run_steps, steps_of, weights_of
from lungtmb.models.histology.blocks import Mask, bands_of, reach_of
from lungtmb.slides.settings import PATCH_PX

ALL = slice(None)


class Stream:
    """Networks that differ only in their weights, and so share one compiled function.

    Raises `LungtmbError` if their map would depend on where the bands are cut.
    """

    def __init__(self, networks: Iterable[keras.Model]) -> None:
        self.weights: list[Tensors] = []
        for network in networks:
            self.weights.append(weights_of(steps := steps_of(network)))
        pitches_px, self.context_px = _geometry(steps)
        self.flop_per_patch = sum(  # of one network: a product and a sum for each weight and place
            2 * weights.size * (PATCH_PX // pitch_px) ** 2
            for step, pitch_px in zip(steps, pitches_px[1:], strict=True)
            for weights in step.weights
        )
        self.compiled, self._nothing_kept = _compiled(steps, pitches_px)

    def logits(
        self, image: NDArray[np.uint8], wanted: Mask, block_cells: int, networks: slice = ALL
    ) -> Iterator[NDArray[np.float32]]:
        """From each of `networks`, the wanted patches' logits, in the order of `grid[wanted]`.

        `image` is the window of the whole grid, with the margins of `context_px`.
        """
        reach, image = reach_of(self.context_px), np.ascontiguousarray(image)
        bands = bands_of(wanted, reach, block_cells, few_shapes=runtime.configure() == "GPU")
        # A patch's logits come out with the last row that it depends on, in the first column.
        answered = np.pad(wanted, [(reach, 0), (0, reach)])
        for weights in self.weights[networks]:
            kept, before, found = self._nothing_kept, bands[0].columns, []
            for rows, columns, width in bands:
                read = np.resize(columns, width)
                moved_px = np.searchsorted(before, read)[:, None] * PATCH_PX + np.arange(PATCH_PX)
                logits, *kept = self._run(_pixels(image, rows, read), moved_px, *kept, *weights)
                found.append(logits.numpy()[0][answered[rows, columns].nonzero()])
                before = columns
            yield np.concatenate(found)

    def _run(self, pixels: NDArray[Any], moved_px: NDArray[Any], *others: tf.Tensor) -> Any:
        band = tf.constant(pixels), tf.constant(moved_px.ravel())
        return call_unchecked(self.compiled, *band, *others)


def _pixels(image: NDArray[np.uint8], rows: slice, columns: NDArray[np.intp]) -> NDArray[np.uint8]:
    """A band of the image, which is padded above and on the right to whole patches."""
    above_px, right_px = (-side % PATCH_PX for side in image.shape[:2])
    top_px, end_px = rows.start * PATCH_PX - above_px, rows.stop * PATCH_PX - above_px
    padding = [(max(0, -top_px), max(0, end_px - len(image))), (0, right_px), (0, 0)]
    strip = np.pad(image[max(0, top_px) : end_px], padding)
    by_patch = strip.reshape(len(strip), -1, PATCH_PX * 3)
    return by_patch.take(columns, axis=1).reshape(1, len(strip), -1, 3)


def _window(layer: Any) -> tuple[int, int]:
    """How many rows a layer reads for one row of its output, and its stride."""
    inner = layer._flatten_layers(include_self=False) if isinstance(layer, keras.Layer) else []
    if getattr(layer, "padding", "valid") != "valid" or any(_window(x) != (1, 1) for x in inner):
        raise LungtmbError(
            f"The layer {layer.name} cannot map a slide a few rows at a time. "
            "Use layers without padding, directly and not inside another layer or model."
        )
    if isinstance(layer, layers.Cropping2D):
        return 1 + sum(layer.cropping[0]), 1
    rows = getattr(layer, "kernel_size", getattr(layer, "pool_size", [1]))[0]
    spacing, stride = (getattr(layer, name, [1])[0] for name in ("dilation_rate", "strides"))
    return (rows - 1) * spacing + 1, stride


def _geometry(steps: Sequence[Step]) -> tuple[list[int], int]:
    """The pixels between the rows of the image and of each step's output, and the context."""
    pitches_px, contexts_px, windows = [1], [1], [_window(step.layer) for step in steps]
    for step, (rows, stride) in zip(steps, windows, strict=True):
        pitch_px = pitches_px[step.inputs[0]]
        pitches_px.append(pitch_px * stride)
        seen_px = max(contexts_px[each] for each in step.inputs)
        contexts_px.append(seen_px + (rows - 1) * pitch_px)
    if pitches_px[-1] != PATCH_PX or any(stride > rows for rows, stride in windows):
        raise LungtmbError(
            f"To map a slide, a network's strides must multiply to {PATCH_PX}, "
            "and none may be longer than its layer's kernel."
        )
    return pitches_px, contexts_px[-1]


def _kept_rows(step: Step) -> int:
    """How many rows of one band's input a step needs again for the next."""
    rows, stride = _window(step.layer)
    return rows - stride


def _compiled(steps: Sequence[Step], pitches_px: Sequence[int]) -> tuple[Any, Tensors]:
    """The function that runs one band, and the rows to give it as kept before the first."""
    blank_shapes = []

    def one_band(
        pixels: tf.Tensor, moved_px: tf.Tensor, kept: Tensors, weights: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        """The logits, and the rows to keep. `moved_px` is each column's place in the last band."""
        keep: Tensors = []
        moved = {pitch_px: moved_px[::pitch_px] // pitch_px for pitch_px in set(pitches_px)}

        def under_kept_rows(step: Step, inputs: Tensors) -> Tensors:
            if any(len(each.shape) != 4 or each.shape[1] for each in inputs):
                raise LungtmbError("A network that pools the whole image cannot map a slide.")
            if not (rows := _kept_rows(step)):
                return inputs
            (new,) = inputs
            old = tf.cast(kept[len(keep)], new.dtype)
            columns = moved[pitches_px[step.inputs[0]]][: tf.shape(new)[2]]
            old = tf.gather(old, tf.minimum(columns, tf.shape(old, tf.int64)[2] - 1), axis=2)
            joined = tf.concat([old, new], axis=1)
            keep.append(tf.cast(joined[:, -rows:], tf.float32))
            blank_shapes.append((1, rows, 1, new.shape[-1]))
            return [joined]

        return run_steps(steps, pixels, weights, under_kept_rows), keep

    function = tf.function(one_band, autograph=False).get_concrete_function(
        tf.TensorSpec([1, None, None, 3], tf.uint8),
        tf.TensorSpec([None], tf.int64),
        [tf.TensorSpec([1, None, None, None]) for step in steps if _kept_rows(step)],
        weights_of(steps),
    )
    return function, [tf.zeros(shape) for shape in blank_shapes]
