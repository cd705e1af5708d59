"""The trained LungCNN-Histo: replicas averaged, reweighted, and run densely over a slide."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.histology.network import build_network, margin_px, window_px
from lungtmb.histology.settings import HistologyNetwork
from lungtmb.learning.folding import folded
from lungtmb.learning.saved import ARCHITECTURE_FILE, load_members, networks_key
from lungtmb.learning.windows import SOURCES_SPEC, Source, read_window, sources
from lungtmb.pipeline.files import read_json
from lungtmb.slides.settings import CELL_PX
from lungtmb.slides.tiles import TiledSlide

Cells = tuple[NDArray[np.intp], NDArray[np.intp]]  # rows and columns
Probabilities = NDArray[np.float32]  # cells by classes


class Ensemble:
    def __init__(
        self,
        replicas: Sequence[keras.Model],
        classes: list[str],
        context_px: int,
        class_weights: dict[str, float] | None = None,
    ) -> None:
        self.classes = classes
        self._context_px = context_px
        self._replicas = [folded(replica) for replica in replicas]
        self._weights = [class_weights[name] if class_weights else 1.0 for name in classes]
        self.key = (networks_key(replicas), self._weights)
        pair = tf.TensorSpec([2], tf.int32)
        self._block = tf.function(self._classify, autograph=False).get_concrete_function(
            SOURCES_SPEC, pair, pair
        )

    @classmethod
    def load(cls, folder: Path, class_weights: dict[str, float] | None = None) -> "Ensemble":
        saved = read_json(folder / ARCHITECTURE_FILE)
        network = HistologyNetwork(**saved["network"])
        replicas = load_members(folder, partial(build_network, network, len(saved["classes"])))
        return cls(replicas, saved["classes"], network.context_px, class_weights)

    def blocks(
        self, slide: TiledSlide, wanted: NDArray[np.bool_], block_cells: int
    ) -> Iterator[tuple[Cells, Probabilities]]:
        """The `wanted` cells, a block at a time. The block size changes only speed and memory."""
        source = sources([slide])
        for top, left in product(*(range(0, side, block_cells) for side in wanted.shape)):
            found = np.argwhere(wanted[top : top + block_cells, left : left + block_cells])
            if len(found):
                found += (top, left)
                corner, shape = found.min(axis=0), np.ptp(found, axis=0) + 1
                block = self._block(source, *(tf.constant(v, tf.int32) for v in (corner, shape)))
                yield (found[:, 0], found[:, 1]), block.numpy()[tuple((found - corner).T)]

    def at_cells(
        self, slide: TiledSlide, wanted: NDArray[np.bool_], block_cells: int
    ) -> Probabilities:
        """Rows in the order of `grid[wanted]`."""
        order = np.cumsum(wanted).reshape(wanted.shape) - 1
        probabilities = np.empty((np.count_nonzero(wanted), len(self.classes)), np.float32)
        for cells, block in self.blocks(slide, wanted, block_cells):
            probabilities[order[cells]] = block
        return probabilities

    def _classify(self, source: Source, corner: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
        # The block goes in as its upper and lower half, because TensorFlow's oneDNN kernels
        # can take a hundred times longer for a batch of one.
        rows = (shape[0] + 1) // 2
        corner_px = corner * CELL_PX - margin_px(self._context_px)
        shape_px = window_px(tf.stack([2 * rows, shape[1]]), self._context_px)
        window = tf.cast(read_window(source.take(0), corner_px, shape_px), tf.float32)
        halves = tf.stack([window[: -rows * CELL_PX], window[rows * CELL_PX :]])
        scores = self._weights * sum(tf.nn.softmax(replica(halves)) for replica in self._replicas)
        scores = tf.concat([scores[0], scores[1]], axis=0)
        return scores / tf.reduce_sum(scores, axis=-1, keepdims=True)
