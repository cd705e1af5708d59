"""Lays a grid of an encoder's tiles over a slide, and reads those that are tissue."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lungtmb.errors import InputError
from lungtmb.pipeline.parallel import read_ahead
from lungtmb.slides.reading.opening import SCALE_REMEDY
from lungtmb.slides.reading.reader import Slide
from lungtmb.slides.settings import PATCH_PX
from lungtmb.slides.tissue.masks import Mask

LEAST_TISSUE_SHARE, MOST_INK_SHARE = 0.25, 0.1  # of a tile; lung is mostly air
MOST_ENLARGEMENT = 1.25  # as for the networks that read 1 µm/px
SCANNED_SCALE_TOLERANCE = 0.01  # resampling by less would only blur
# Rows of a stripe are short enough for the reader's cache to hold what two of them share.
STRIPE_TILES, RUN_TILES = 32, 4

Places = NDArray[np.intp]  # the column and row of each tile
Tiles = NDArray[np.uint8]  # tiles x rows x columns x RGB


def is_too_coarse(scan_mpp: float, tile_mpp: float) -> bool:
    """Whether a scan lacks the detail for tiles of `tile_mpp` µm a pixel."""
    return scan_mpp > tile_mpp * MOST_ENLARGEMENT


class TileGrid:
    """Square tiles that start at the top left of a slide's scanned area and do not overlap.

    Their side is `tile_um` to the nearest pixel of the file, so that their corners are whole
    pixels too. A scan within 1% of the scale wanted gives its own pixels.

    Raises `InputError` if the scan is too coarse to give `tile_px` pixels of detail.
    """

    def __init__(self, slide: Slide, tile_px: int, tile_um: float) -> None:
        scanned_um = tile_px * slide.mpp
        if is_too_coarse(slide.mpp, tile_um / tile_px):
            raise InputError(
                f"{slide.path.name}: {slide.mpp:g} µm/px is too coarse for an encoder that reads "
                f"{tile_um / tile_px:.3g} µm/px. Use a finer scan, or tiles of "
                f"{math.ceil(scanned_um)} µm for every slide (`tile_um` alone, or `--tile-um`). "
                f"If that scale is wrong, {SCALE_REMEDY}"
            )
        self.slide, self.tile_px = slide, tile_px
        as_scanned = math.isclose(scanned_um, tile_um, rel_tol=SCANNED_SCALE_TOLERANCE)
        self.side_file_px = tile_px if as_scanned else round(tile_um / slide.mpp)

    def on_tissue(self, tissue: Mask, ink: Mask) -> Places:
        """The tiles with enough tissue and little ink, in the order that is quickest to read."""
        chosen = (self.shares(tissue) >= LEAST_TISSUE_SHARE) & (self.shares(ink) <= MOST_INK_SHARE)
        places = np.argwhere(chosen)[:, ::-1]
        return places[np.argsort(places[:, 0] // STRIPE_TILES, kind="stable")]

    def shares(self, mask: Mask) -> NDArray[np.float32]:
        """For each row and column of tiles, the share of the patches it touches that are True."""
        tops, bottoms = self._patch_spans(self.slide.file_height)
        lefts, rights = self._patch_spans(self.slide.file_width)
        shares = np.empty((len(tops), len(lefts)), np.float32)
        for row, top, bottom in zip(shares, tops, bottoms, strict=True):
            before = np.cumulative_sum(mask[top:bottom].sum(axis=0), include_initial=True)
            inside = before.take(rights, mode="clip") - before.take(lefts, mode="clip")
            row[:] = inside / ((rights - lefts) * (bottom - top))
        return shares

    def corners(self, places: Places) -> Places:
        """The x and y of each tile's top left, in the pixels of the file's finest level."""
        return places * self.side_file_px + self.slide.origin

    def batches(self, places: Places, size: int, start: int = 0) -> Iterator[Tiles]:
        """The tiles of `places[start:]`, so many at a time. Threads read a little way ahead.

        Damage is white, and is marked in the slide's `missing`.
        """
        # A tile is always read with the same neighbours, so a restart changes none of its pixels.
        runs = [run for run in _runs(places) if run.stop > start]
        read = read_ahead(lambda run: self._side_by_side(places[run]), runs)
        skipped = start - runs[0].start if runs else 0
        tiles = itertools.islice(itertools.chain.from_iterable(read), skipped, None)
        while batch := list(itertools.islice(tiles, size)):
            yield np.stack(batch)

    def _side_by_side(self, places: Places) -> list[NDArray[np.uint8]]:
        (x, y), side = places[0] * self.tile_px, self.tile_px
        um_per_px = self.slide.mpp * (self.side_file_px / side)
        row = self.slide.read(x, y, len(places) * side, side, um_per_px=um_per_px, skip_damage=True)
        return [row[:, left : left + side] for left in range(0, row.shape[1], side)]

    def _patch_spans(self, extent_file_px: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The first patch and the end of the patches that each tile along one axis touches."""
        edges_px = np.arange(0, extent_file_px + self.side_file_px, self.side_file_px)
        edges = edges_px * self.slide.mpp / PATCH_PX
        return np.floor(edges[:-1]).astype(np.intp), np.ceil(edges[1:]).astype(np.intp)


def _runs(places: Places) -> list[slice]:
    """The parts of `places` that lie side by side, and are each read in one piece."""
    follows = (np.diff(places, axis=0, prepend=-2) == (1, 0)).all(axis=1)
    firsts = np.flatnonzero(~follows | (places[:, 0] % RUN_TILES == 0)).tolist()
    return [slice(first, end) for first, end in itertools.pairwise([*firsts, len(places)])]
