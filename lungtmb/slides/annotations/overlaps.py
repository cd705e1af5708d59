"""Lays regions on the grid of cells: one wholly inside another wins, other overlaps are blank."""

from collections.abc import Iterable, Sequence
from itertools import permutations

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from lungtmb.slides.annotations.names import UNLABELLED

Labels = NDArray[np.int8]  # indices into `classes.names`
Mask = NDArray[np.bool_]
Window = tuple[slice, slice]

DISPUTED = -2


def paint_outlines(
    areas: Sequence[shapely.Geometry], indices: Sequence[int], shape: tuple[int, int]
) -> Labels:
    """`areas` are measured in cells. An `UNLABELLED` one only cuts itself out of any around it."""
    parts, owners = shapely.get_parts(np.array(areas, object), return_index=True)
    classes = np.array(indices, int)[owners]
    tree = shapely.STRtree(shapely.point_on_surface(parts))  # a nested part has its point inside
    labels = np.full(shape, UNLABELLED, np.int8)
    for part, index in zip(parts, classes, strict=True):
        if index == UNLABELLED:
            continue
        window, inside = _cells_inside([part], shape)
        rivals = tree.query(part, predicate="intersects")
        rivals = parts[rivals[classes[rivals] != index]]
        shapely.prepare(part)
        if (nested := rivals[shapely.covers(part, rivals)]).size:
            inside &= ~_cells_inside(nested, shape, window)[1]
        _claim(labels[window], inside, index)
    return np.maximum(labels, UNLABELLED)


def combine_files(grids: Sequence[Labels]) -> Labels:
    """One rater's labels from several files. Here a region is a connected patch of one class."""
    if len(grids) == 1:
        return grids[0]
    layers = [(i, grid == i) for grid in grids for i in np.unique(grid[grid != UNLABELLED])]
    kept = [mask.copy() for _, mask in layers]
    for outer, inner in permutations(range(len(layers)), 2):
        if layers[outer][0] != layers[inner][0]:
            _cut_nested(kept[outer], layers[outer][1], layers[inner][1])
    labels = np.full_like(grids[0], UNLABELLED)
    for (index, _), mask in zip(layers, kept, strict=True):
        _claim(labels, mask, index)
    return np.maximum(labels, UNLABELLED)


def _claim(labels: Labels, cells: Mask, index: int) -> None:
    taken = cells & (labels != UNLABELLED) & (labels != index)
    labels[cells] = index
    labels[taken] = DISPUTED


def _cut_nested(kept: Mask, outer: Mask, inner: Mask) -> None:
    if (outer & inner).any():
        count, patches = cv2.connectedComponents(inner.astype(np.uint8))
        sticks_out = np.bincount(patches[inner & ~outer], minlength=count) > 0
        kept[inner] &= sticks_out[patches[inner].astype(int)]


def _cells_inside(
    polygons: Iterable[shapely.Geometry], shape: tuple[int, int], window: Window | None = None
) -> tuple[Window, Mask]:
    """The cells whose centres lie in any polygon, within `window` or else their bounding box.

    Counts where the edges cross each row, which is far quicker than testing every cell.
    """
    rings = shapely.get_rings(shapely.orient_polygons(polygons))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points = points[:, ::-1] - 0.5  # row and column, with the centres at whole numbers
    if window is None:
        low, high = np.ceil([points.min(axis=0), points.max(axis=0)]).clip(0, shape).astype(int)
        window = slice(low[0], high[0]), slice(low[1], high[1])
    rows, columns = window
    start, stop = points[:-1][ring[:-1] == ring[1:]], points[1:][ring[:-1] == ring[1:]]
    first, last = np.ceil([start[:, 0], stop[:, 0]]).clip(rows.start, rows.stop).astype(int)
    counts = np.abs(last - first)
    edge = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(len(edge)) + (np.minimum(first, last) - counts.cumsum() + counts)[edge]
    start, step = start[edge], (stop - start)[edge]
    column = np.ceil(start[:, 1] + (row - start[:, 0]) * step[:, 1] / step[:, 0])
    column = column.clip(columns.start, columns.stop).astype(int)
    winding = np.zeros((rows.stop - rows.start, columns.stop - columns.start + 1), np.int16)
    crossings = row - rows.start, column - columns.start
    np.add.at(winding, crossings, np.sign(step[:, 0]).astype(np.int16))
    return window, winding.cumsum(axis=1, dtype=np.int16)[:, :-1] != 0
