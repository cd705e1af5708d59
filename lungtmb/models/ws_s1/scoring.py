"""Scores tiles from the work store with networks of WS-S1."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from math import ceil
from pathlib import Path
from threading import Lock

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.learning import runtime
from lungtmb.learning.device import explaining_memory_errors
from lungtmb.learning.pooling import Outputs
from lungtmb.learning.saved import load_in_turn
from lungtmb.learning.steps import Tensors, call_unchecked, run_steps, steps_of, weights_of
from lungtmb.learning.windows import read_block
from lungtmb.models.ws_s1.model import WsS1Network, tile_corners
from lungtmb.models.ws_s1.network import build_network
from lungtmb.pipeline.files import array_digest
from lungtmb.pipeline.parallel import on_all_cores
from lungtmb.pipeline.store import cached
from lungtmb.slides.tiles import TiledSlide

GPU_BATCH_PX = 2048**2
CPU_BATCH_PX = 2**17  # so that the layers' outputs stay near the processor's cache
CPU_BATCH_SIZES = 4  # a CPU prepares each new size, though far sooner than a GPU
PIECE_PX = 256  # neighbours within such a square are decoded together
LESS_MEMORY = (
    "set LUNGTMB_THREADS=1 to score one batch at a time, or train with a lower "
    "`train_weak.network.width`"
)


class SlideScorer:
    """Trained networks of WS-S1, which score each slide's tiles together."""

    def __init__(self, files: Sequence[Path], settings: WsS1Network) -> None:
        self._settings, self._members = settings, []
        for network in load_in_turn(files, partial(build_network, settings)):
            self._members.append(weights_of(steps_of(network)))
        self._scorer = TileScorer(network)
        weights = array_digest(each.numpy() for member in self._members for each in member)
        self._key = settings, weights, runtime.numeric_environment()

    def tile_outputs(self, slide: TiledSlide) -> Outputs:
        """Each network's outputs for each tile, in the order of `tile_corners`."""

        def write_outputs(folder: Path) -> None:
            corners = tile_corners(slide, self._settings)
            np.save(folder / "outputs.npy", self.outputs_at(slide, corners))

        folder = cached("tile_scores", (slide.key, self._key), write_outputs, slide.store)
        return np.asarray(np.load(folder / "outputs.npy"))

    def outputs_at(self, slide: TiledSlide, corners: NDArray[np.int32]) -> Outputs:
        """The same for the tiles at these corners, without the work store."""
        return self._scorer.outputs([slide], np.insert(corners, 0, 0, axis=1), self._members)


class TileScorer:
    """A network, compiled once to score tiles with its own weights or with others."""

    def __init__(self, network: keras.Model) -> None:
        steps, on_gpu = steps_of(network), runtime.configure() == "GPU"
        self._network, self._tile_px = network, network.input_shape[1]
        # oneDNN's kernels can take a hundred times longer for a batch of one.
        self._batch_tiles = max(2, (GPU_BATCH_PX if on_gpu else CPU_BATCH_PX) // self._tile_px**2)
        self._size_step = max(2, self._batch_tiles // (1 if on_gpu else CPU_BATCH_SIZES))
        self._turn = Lock() if on_gpu else nullcontext()  # on a CPU, each core takes a batch
        self._compiled = tf.function(
            lambda tiles, weights: run_steps(steps, tiles, weights), autograph=False
        ).get_concrete_function(tf.TensorSpec(network.input_shape, tf.uint8), weights_of(steps))

    @explaining_memory_errors("Scoring with WS-S1", LESS_MEMORY)
    def outputs(
        self,
        slides: Sequence[TiledSlide],
        places: NDArray[np.int32],
        members: Sequence[Tensors] = (),
    ) -> Outputs:
        """The outputs for the tiles at `places`, which are rows of slide number, y and x in µm.

        Each of `members` is the `weights_of` a like network. The default is its own at this time.
        """
        members = members or [weights_of(steps_of(self._network))]
        scored = np.empty((len(places), len(members), self._network.output_shape[1]), np.float32)

        def score(batch: NDArray[np.intp]) -> None:
            tiles = read_tiles(slides, places[batch], self._tile_px)
            size = ceil(len(batch) / self._size_step) * self._size_step
            with self._turn:
                padded = tf.constant(np.resize(tiles, (size, *tiles.shape[1:])))
                for member, weights in enumerate(members):
                    (found,) = call_unchecked(self._compiled, padded, *weights)
                    scored[batch, member] = found.numpy()[: len(batch)]

        order, step = np.lexsort(_pieces(places).T[::-1]), self._batch_tiles
        on_all_cores(score, [order[at : at + step] for at in range(0, len(order), step)])
        return scored


def _pieces(places: NDArray[np.int32]) -> NDArray[np.int32]:
    """For each place, its slide, and the row and column of the piece that it starts in."""
    return places // np.array([1, PIECE_PX, PIECE_PX], np.int32)


def read_tiles(
    slides: Sequence[TiledSlide], places: NDArray[np.int32], tile_px: int
) -> NDArray[np.uint8]:
    """The pixels at some places, which are sorted by piece."""
    tiles = []
    for own in np.split(places, np.flatnonzero(np.diff(_pieces(places), axis=0).any(axis=1)) + 1):
        first, last = own[:, 1:].min(axis=0), own[:, 1:].max(axis=0)
        piece = read_block(slides[own[0, 0]], first, last - first + tile_px)
        tiles += [piece[y : y + tile_px, x : x + tile_px] for y, x in own[:, 1:] - first]
    return np.stack(tiles)
