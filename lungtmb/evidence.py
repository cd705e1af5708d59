"""Places on slides at which a pathologist can check a model, and sharp pictures of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from lungtmb.models.tile_layers import ScoreLayer
from lungtmb.pipeline.parallel import on_all_cores
from lungtmb.slides.reading.reader import Slide
from lungtmb.slides.settings import NOT_TISSUE, PATCH_PX

# A class is shown in the largest of these fields that it can fill. Architecture needs the first.
FIELD_SIDES_UM = (256, 128, 64)
LEAST_CLASS_SHARE = 0.5  # of a field, which rules out slivers, edges and glass
BLOCK_PATCHES = 4  # a map is first summed in blocks of this side, for speed
BLOCK_UM = BLOCK_PATCHES * PATCH_PX
STEPS_A_SIDE = 4  # fields are tried this often along their own side
FAR_SIDES = 4  # fields are chosen this far apart where there is room
MOST_CERTAIN = 255

JPEG_QUALITIES = (85, 70, 55)  # below the last, nuclei lose their texture
FEWEST_BYTES_PER_PX = 0.1  # about what H&E takes at that last quality
LONGEST_PICTURE_PX = 2304  # holds a tile of 512 µm from any 40x scanner

Map = tuple[NDArray[np.uint8], NDArray[np.uint8]]  # a `PatternMap`'s classes and certainty


@dataclass(frozen=True)
class Field:
    """A square of a slide, in µm from the top left of its scanned area."""

    slide: int  # its position among the slides that it was chosen from
    x_um: float
    y_um: float
    side_um: float
    value: float = 0  # a tile's part of its case's logit, or a class's mean certainty from 0 to 1


@dataclass(frozen=True)
class ClassFields:
    """The fields that show one class of a map. Either list may be short or empty."""

    typical: list[Field]
    least_certain: list[Field]


@dataclass(frozen=True)
class Picture:
    """A field at the scanner's own resolution."""

    field: Field  # what it shows, which is only the middle of a field that would not fit
    jpeg: bytes
    side_px: int


def strongest_tiles(layers: Sequence[ScoreLayer], count: int) -> tuple[list[Field], list[Field]]:
    """The tiles that pushed a case's score up the most, and those that pushed it down the most.

    `layers` has one model's layer of each slide. If no tile pushed one way, that list has those
    that pushed the other way least. No two of the tiles overlap by more than half.
    """
    tiles = np.concatenate(
        [
            _rows(slide, layer.corners_um, layer.side_um, layer.contributions)
            for slide, layer in enumerate(layers)
        ]
    )
    taken: list[Field] = []
    chosen = {}
    # The side that has tiles of its own chooses first.
    for sign in (1, -1) if (tiles[:, -1] > 0).any() else (-1, 1):
        pushes = sign * tiles[:, -1]
        order = np.argsort(-pushes, kind="stable")[: np.count_nonzero(pushes > 0) or None]
        chosen[sign] = [tile for _ in range(count) if (tile := _take(tiles[order], taken, [0.5]))]
    return chosen[1], chosen[-1]


def class_fields(maps: Iterable[Map], classes: int, count: int) -> list[ClassFields]:
    """For each class of some slides' maps, up to `count` typical and least certain fields.

    The class covers at least half of each field, and no two of its fields overlap. A typical field
    is filled by the class, and as certain as its median field: the most certain would flatter.
    """
    blocks = [_block_sums(*each, classes) for each in maps]
    found = []
    for index in range(classes):
        best = ClassFields([], [])
        for side_um in FIELD_SIDES_UM:
            own = ((patches[index], certainty[index]) for patches, certainty in blocks)
            fields = _chosen(list(_candidates(own, side_um)), count)
            if fields.least_certain or not best.typical:
                best = fields
            if best.least_certain:
                break
        found.append(best)
    return found


def cut_all(slides: Sequence[Slide], fields: Sequence[Field], most_bytes: int) -> list[Picture]:
    """A picture of each field. Together they take at most `most_bytes`, shared out by area."""
    areas = [_side_px(slides[field.slide], field) ** 2 for field in fields]
    pictures = {}

    def cut_one(index: int) -> None:
        share = most_bytes * areas[index] // sum(areas)
        pictures[index] = cut(slides[fields[index].slide], fields[index], share)

    on_all_cores(cut_one, range(len(fields)))
    return [pictures[index] for index in range(len(fields))]


def cut(slide: Slide, field: Field, most_bytes: int) -> Picture:
    """A field in the pixels of the scan itself, as a JPEG of at most `most_bytes`, from 1 kB.

    It is never shrunk. It is compressed harder to fit, and then cropped to its middle.
    """
    side_px = min(_side_px(slide, field), math.isqrt(int(most_bytes / FEWEST_BYTES_PER_PX)) or 1)
    left, top = (
        round((start + field.side_um / 2) / slide.mpp - side_px / 2)
        for start in (field.x_um, field.y_um)
    )
    pixels = slide.read(left, top, side_px, side_px, um_per_px=slide.mpp, skip_damage=True)
    for quality in JPEG_QUALITIES:
        if len(jpeg := _jpeg(pixels, quality)) <= most_bytes:
            break
    while len(jpeg) > most_bytes and len(pixels) > PATCH_PX:
        margin = math.ceil(len(pixels) * (1 - math.sqrt(most_bytes / len(jpeg))) / 2.2) + 1
        pixels, left, top = pixels[margin:-margin, margin:-margin], left + margin, top + margin
        jpeg = _jpeg(pixels, JPEG_QUALITIES[-1])
    x_um, y_um, side_um = (each * slide.mpp for each in (left, top, len(pixels)))
    return Picture(replace(field, x_um=x_um, y_um=y_um, side_um=side_um), jpeg, len(pixels))


def _side_px(slide: Slide, field: Field) -> int:
    return min(max(round(field.side_um / slide.mpp), 1), LONGEST_PICTURE_PX)


def _jpeg(pixels: NDArray[np.uint8], quality: int) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), quality, optimize=True))


def _rows(
    slide: int, corners_um: NDArray[np.integer], side_um: int, values: NDArray[np.floating]
) -> NDArray[np.float64]:
    """Squares as rows of a `Field`'s attributes, from rows of y and x."""
    y_um, x_um = corners_um.T
    return np.column_stack(np.broadcast_arrays(slide, x_um, y_um, side_um, values)).astype(float)


def _take(rows: NDArray[np.float64], taken: list[Field], gaps: Iterable[float]) -> Field | None:
    """Adds to `taken` the first of the rows that keeps its distance from those, and returns it.

    That distance is the first of `gaps`, in sides, that any row can keep.
    """
    sides_apart = np.full(len(rows), np.inf)
    for other in taken:
        apart = np.abs(rows[:, 1:3] - (other.x_um, other.y_um)).max(axis=1) / other.side_um
        np.minimum(sides_apart, apart, out=sides_apart, where=rows[:, 0] == other.slide)
    for gap in gaps:
        if (is_free := sides_apart >= gap).any():
            slide, *place = rows[is_free.argmax()].tolist()
            taken.append(Field(int(slide), *place))
            return taken[-1]
    return None


def _block_sums(
    classes: NDArray[np.uint8], certainty: NDArray[np.uint8], count: int
) -> tuple[NDArray[np.uint16], NDArray[np.uint16]]:
    """For each class and block of a map, the number of its patches and their summed certainty."""
    rows, columns = (side // BLOCK_PATCHES for side in classes.shape)
    whole = np.s_[: rows * BLOCK_PATCHES, : columns * BLOCK_PATCHES]
    y, x = np.nonzero(is_tissue := classes[whole] != NOT_TISSUE)
    row = classes[whole][is_tissue].astype(int) * rows + y // BLOCK_PATCHES
    bins, shape = row * columns + x // BLOCK_PATCHES, (count, rows, columns)
    patches, sums = (
        np.bincount(bins, weights, math.prod(shape)).astype(np.uint16).reshape(shape)
        for weights in (None, certainty[whole][is_tissue])
    )
    return patches, sums


def _candidates(
    blocks: Iterable[tuple[NDArray[np.uint16], NDArray[np.uint16]]], side_um: int
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """For each slide, the fields that a class fills enough, as `_rows`, and its share of each."""
    side = side_um // BLOCK_UM
    step = max(side // STEPS_A_SIDE, 1)

    def in_fields(of_blocks: NDArray[np.uint16]) -> NDArray[np.float64]:
        total = cv2.integral(of_blocks.astype(float))
        down = total[side::step] - total[:-side:step]
        return np.asarray(down[:, side::step] - down[:, :-side:step])

    for slide, (patches, certainty) in enumerate(blocks):
        if min(patches.shape) >= side:
            counts = in_fields(patches)
            shares = counts / (side * BLOCK_PATCHES) ** 2
            if (enough := shares >= LEAST_CLASS_SHARE).any():
                means = in_fields(certainty)[enough] / counts[enough] / MOST_CERTAIN
                corners_um = np.argwhere(enough) * step * BLOCK_UM
                yield _rows(slide, corners_um, side_um, means), shares[enough]


def _chosen(
    candidates: Sequence[tuple[NDArray[np.float64], NDArray[np.float64]]], count: int
) -> ClassFields:
    fields = ClassFields([], [])
    if not candidates:
        return fields
    rows, shares = map(np.concatenate, zip(*candidates, strict=True))
    certainty, gaps = rows[:, -1], (FAR_SIDES, 1)
    usual = rows[np.argsort(np.abs(certainty - np.median(certainty)) - shares, kind="stable")]
    doubtful = rows[np.argsort(certainty, kind="stable")]
    taken: list[Field] = []
    for _ in range(count):  # in turns, so that a small region gets one of each
        ceiling = max((each.value for each in fields.least_certain), default=-1)
        if field := _take(usual[usual[:, -1] > ceiling], taken, gaps):
            fields.typical.append(field)
        floor = min(each.value for each in fields.typical)
        # The very least certain are wanted, wherever they lie.
        if field := _take(doubtful[doubtful[:, -1] < floor], taken, [1]):
            fields.least_certain.append(field)
    return fields
