"""The trained LungCNN-Histo: replicas averaged, joined by any probe, reweighted, run densely."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from threading import Lock
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from PIL import Image

from lungtmb.learning.device import explaining_memory_errors
from lungtmb.learning.runtime import numeric_environment
from lungtmb.learning.saved import load_in_turn, load_network
from lungtmb.learning.windows import read_block
from lungtmb.models.histology.blocks import (
    WIDEST_BLOCK,
    Box,
    Mask,
    blocks_of,
    dealt_blocks,
    reach_of,
)
from lungtmb.models.histology.network import (
    build_network,
    build_probe,
    build_probe_shares,
    margin_px,
    window_px,
    with_shares,
)
from lungtmb.models.histology.settings import PROBE_SHARES_FILE, HistologyNetwork
from lungtmb.models.histology.streaming import ALL, Stream
from lungtmb.models.interface import PatternMap
from lungtmb.pipeline.files import array_digest, read_json, write_json
from lungtmb.pipeline.store import cached
from lungtmb.slides.settings import NOT_TISSUE, PATCH_MM2, PATCH_PX
from lungtmb.slides.tiles import TiledSlide

# Patches by members by classes. The first member is the whole ensemble. Then comes each replica,
# with its share of the probe.
Probabilities = NDArray[np.float32]
Grid = NDArray[np.uint8]
SLOW_FLOP = 1e14  # five to ten minutes on two cores
LESS_MEMORY = (
    "lower `map_slides.block_cells` in the study's params.yaml, from where a saved model takes it, "
    "or set LUNGTMB_THREADS=1 to map one slide at a time. Neither changes a result"
)
_ONE_LARGE_BLOCK = Lock()  # it keeps every core busy, so a second would only add its memory


class Ensemble:
    """The trained networks, which together give each patch of a slide a class."""

    _recipe: tuple[Any, ...]  # the arguments of `of`

    def __init__(
        self,
        replicas: Iterable[keras.Model],
        classes: list[str],
        network: HistologyNetwork,
        class_weights: dict[str, float] | None = None,
        probe: keras.Model | None = None,
    ) -> None:
        self._replicas, self._probe = Stream(replicas), probe and Stream([probe])
        self._streams = [self._replicas, *([self._probe] if self._probe else [])]
        self.classes, self.replicas = classes, len(self._replicas.weights)
        self._orientations = network.orientations
        self._widest_px = max(stream.context_px for stream in self._streams)
        self._weights = [class_weights[name] if class_weights else 1.0 for name in classes]
        arrays = (w.numpy() for stream in self._streams for each in stream.weights for w in each)
        self.key = (array_digest(arrays), numeric_environment(), network, self._weights)

    @classmethod
    def of(
        cls,
        weights: Sequence[Path],
        classes: list[str],
        network: HistologyNetwork,
        class_weights: dict[str, float] | None = None,
        probe_weights: Path | None = None,
    ) -> "Ensemble":
        """The ensemble whose replicas, and any probe, are saved in these files."""
        probe = None
        if network.probe and probe_weights:
            probe = load_network(probe_weights, partial(build_probe, network.probe, len(classes)))
            if (file := probe_weights.with_name(PROBE_SHARES_FILE)).exists():
                shares = load_network(file, partial(build_probe_shares, probe, len(weights)))
                probe = with_shares(probe, shares)
        replicas = load_in_turn(weights, partial(build_network, network, len(classes)))
        model = cls(replicas, classes, network, class_weights, probe)
        model._recipe = weights, classes, network, class_weights, probe_weights
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, self._recipe  # a Dask worker builds the networks anew from their files

    @property
    def slow_from_mm2(self) -> float:
        """The tissue from which the full route takes many minutes without a GPU."""
        flop_per_patch = self._replicas.flop_per_patch * self.replicas * self._orientations
        return SLOW_FLOP / flop_per_patch * PATCH_MM2

    def map_slide(self, slide: TiledSlide, block_cells: int) -> PatternMap:
        """The class of each patch of the slide's tissue, by the full route."""

        def write_map(folder: Path) -> None:
            tissue = slide.tissue()
            classes, certainty = _blank_map(tissue)
            quick, dealt_to = classes.copy(), np.zeros(tissue.shape, np.uint16)
            for box, replica in self._dealt(tissue):
                dealt_to[box] = replica
            counts = np.zeros((1 + self.replicas, len(self.classes)), int)
            for box, probabilities in self.blocks(slide, tissue, block_cells):
                by_member, own = probabilities.argmax(axis=-1).T, tissue[box]
                classes[box][own], certainty[box][own] = _best(probabilities[:, 0])
                quick[box][own] = by_member[1 + dealt_to[box][own], np.arange(own.sum())]
                counts += [np.bincount(member, minlength=counts.shape[1]) for member in by_member]
                del probabilities, by_member  # or two blocks would be held at once
            _save_map(folder, classes, certainty, counts)
            Image.fromarray(quick).save(folder / "quick.png", compress_level=1)

        folder = cached("maps", (slide.key, self.key, block_cells), write_map, slide.store)
        return replace(self._read_map(folder), quick_file=folder / "quick.png")

    def map_quickly(self, slide: TiledSlide, block_cells: int) -> PatternMap:
        """The map by the quick route, on which each block is mapped by one replica alone."""

        def write_map(folder: Path) -> None:
            tissue = slide.tissue()
            classes, certainty = _blank_map(tissue)
            dealt = list(self._dealt(tissue))
            windows = self._windows(slide, [box for box, _ in dealt])
            for (box, replica), pixels in zip(dealt, windows, strict=True):
                own, alone = tissue[box], slice(replica, replica + 1)
                probabilities = self._classify(pixels, own, block_cells, alone)
                classes[box][own], certainty[box][own] = _best(probabilities[:, 1])
            counts = np.bincount(classes[tissue], minlength=len(self.classes))
            _save_map(folder, classes, certainty, counts[None])

        key = slide.key, self.key, block_cells, "quick"
        return self._read_map(cached("maps", key, write_map, slide.store))

    def at_patches(self, slide: TiledSlide, wanted: Mask, block_cells: int) -> Probabilities:
        """The probabilities of the `wanted` patches, in the order of `grid[wanted]`."""
        order = np.cumsum(wanted).reshape(wanted.shape) - 1
        shape = (np.count_nonzero(wanted), 1 + self.replicas, len(self.classes))
        probabilities = np.empty(shape, np.float32)
        for box, found in self.blocks(slide, wanted, block_cells):
            probabilities[order[box][wanted[box]]] = found
        return probabilities

    def blocks(
        self, slide: TiledSlide, wanted: Mask, block_cells: int
    ) -> Iterator[tuple[Box, Probabilities]]:
        """Each block's box, with the probabilities of `grid[box][wanted[box]]`.

        `block_cells` sets the size of a block, and changes only speed and memory.
        """
        boxes = list(blocks_of(wanted, block_cells))
        for box, pixels in zip(boxes, self._windows(slide, boxes), strict=True):
            turn = _ONE_LARGE_BLOCK if wanted[box].size > WIDEST_BLOCK**2 / 4 else nullcontext()
            with turn:
                probabilities = self._classify(pixels, wanted[box], block_cells)
            yield box, probabilities
            del probabilities  # before the next block needs the memory

    def _windows(self, slide: TiledSlide, boxes: Sequence[Box]) -> Iterator[Grid]:
        """The pixels of each box with its margins. The next box is decoded while one is in use."""

        def read(box: Box) -> Grid:
            corner_px = [span.start * PATCH_PX - margin_px(self._widest_px) for span in box]
            shape_px = [window_px(span.stop - span.start, self._widest_px) for span in box]
            return read_block(slide, corner_px, shape_px)

        with ThreadPoolExecutor(1) as reader:
            coming = [reader.submit(read, box) for box in boxes[:1]]
            for number in range(1, 1 + len(boxes)):
                pixels = coming.pop().result()
                coming += [reader.submit(read, box) for box in boxes[number : number + 1]]
                yield pixels

    def _dealt(self, tissue: Mask) -> Iterator[tuple[Box, int]]:
        return dealt_blocks(tissue, reach_of(self._widest_px), self.replicas)

    def _read_map(self, folder: Path) -> PatternMap:
        counts = read_json(folder / "counts.json")
        together, *alone = (dict(zip(self.classes, row, strict=True)) for row in counts)
        return PatternMap(folder / "map.png", together, alone, folder / "certainty.png")

    @explaining_memory_errors("Mapping with LungCNN-Histo", LESS_MEMORY)
    def _classify(
        self, pixels: Grid, wanted: Mask, block_cells: int, replicas: slice = ALL
    ) -> Probabilities:
        widest_px, members = self._widest_px, [0, *range(1, 1 + self.replicas)[replicas]]

        def window(stream: Stream) -> NDArray[np.uint8]:
            start_px = margin_px(widest_px) - margin_px(stream.context_px)
            height_px, width_px = (window_px(side, stream.context_px) for side in wanted.shape)
            return pixels[start_px:, start_px:][:height_px, :width_px]

        places = np.cumsum(wanted).reshape(wanted.shape) - 1
        scores = np.zeros((len(members), wanted.sum(), len(self.classes)), np.float32)
        for image, mask, turned in _orientations(
            self._orientations, window(self._replicas), wanted, places
        ):
            upright = np.argsort(turned[mask], kind="stable")
            by_replica = self._replicas.logits(image, mask, block_cells, replicas)
            for member, logits in enumerate(by_replica, 1):
                scores[member] += tf.nn.softmax(logits).numpy().take(upright, axis=0)
        scores[0] = scores[1:].sum(axis=0)
        if self._probe:  # it counts as much as all the replicas
            (logits,) = self._probe.logits(window(self._probe), wanted, block_cells)
            by_member = logits.reshape(len(logits), -1, len(self.classes))
            if by_member.shape[1] > len(members):  # it has shares for replicas that were not run
                by_member = by_member[:, members]
            scores *= tf.nn.softmax(by_member).numpy().swapaxes(0, 1)
            np.sqrt(scores, out=scores)
        scores *= np.array(self._weights, np.float32)
        scores /= np.einsum("mpc->mp", scores)[..., None]  # far quicker than `sum` on a short axis
        return scores.swapaxes(0, 1)


def _blank_map(tissue: Mask) -> tuple[Grid, Grid]:
    """The classes and the certainty of a map without any tissue."""
    return np.full(tissue.shape, NOT_TISSUE, np.uint8), np.zeros(tissue.shape, np.uint8)


def _best(probabilities: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each patch's likeliest class, and its probability from 0 to 255."""
    classes = probabilities.argmax(axis=-1)
    return classes, np.rint(255 * probabilities[np.arange(len(classes)), classes])


def _save_map(folder: Path, classes: Grid, certainty: Grid, counts: NDArray[Any]) -> None:
    Image.fromarray(classes).save(folder / "map.png", compress_level=1)
    Image.fromarray(certainty).save(folder / "certainty.png", compress_type=zlib.Z_RLE)
    write_json(folder / "counts.json", counts.tolist())


def _orientations(count: int, *grids: NDArray[Any]) -> Iterator[list[NDArray[Any]]]:
    """The grids, turned and mirrored alike in the first `count` of eight ways. Upright is first."""
    for way, turns in [*product((1, -1), range(4))][:count]:
        yield [np.rot90(grid[::way], turns) for grid in grids]
