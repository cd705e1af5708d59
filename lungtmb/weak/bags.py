"""A case's tiles of tissue, pooled over its slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungtmb.slides.embeddings.store import Embeddings, store_embeddings
from lungtmb.slides.settings import CELL_PX, TileSettings
from lungtmb.slides.tiles import TiledSlide, tiled_slides
from lungtmb.weak.settings import WeakNetwork

MIN_CASES_PER_CLASS = 3  # early stopping holds some back


@dataclass(frozen=True)
class LabelledCase:
    slides: Sequence[TiledSlide]
    label: bool
    fold: int


@dataclass(frozen=True)
class EmbeddedCase:
    slides: Sequence[Embeddings]
    label: bool
    fold: int


Case = TypeVar("Case", bound=LabelledCase | EmbeddedCase)


def labelled_cases(
    rows: pd.DataFrame, inputs: Path, tiles: TileSettings, network: WeakNetwork
) -> list[LabelledCase]:
    """From rows of slides with `high` and `weak_fold`. A case without a tile is left out."""
    cases = []
    for (_, high, fold), group in rows.groupby(["case_id", "high", "weak_fold"]):
        slides = tiled_slides(group, inputs, tiles)
        if any(len(tile_corners(slide, network)) for slide in slides):
            cases.append(LabelledCase(slides, bool(high), int(fold)))
    return cases


def embedded_cases(rows: pd.DataFrame, inputs: Path) -> list[EmbeddedCase]:
    """From rows of embedding files. A case without `high` and `weak_fold` is left out."""
    return [
        EmbeddedCase(stored_embeddings(group, inputs), bool(high), int(fold))
        for (_, high, fold), group in rows.groupby(["case_id", "high", "weak_fold"])
    ]


def stored_embeddings(rows: pd.DataFrame, inputs: Path) -> list[Embeddings]:
    return [store_embeddings(inputs / row.path, row.md5) for row in rows.itertuples()]


def content_key(cases: Sequence[Case]) -> object:
    """For the work store: all that a network learns from."""
    return [([slide.key for slide in case.slides], case.label) for case in cases]


def training_sets(cases: Sequence[Case], folds: int) -> list[list[Case]]:
    """For each fold, the cases of the other folds."""
    return [[case for case in cases if case.fold != fold] for fold in range(folds)]


def why_untrainable(sets: Sequence[Sequence[Case]]) -> str | None:
    for cases in sets:
        high = sum(case.label for case in cases)
        if min(high, len(cases) - high) < MIN_CASES_PER_CLASS:
            return (
                f"too few cases with a tile of tissue: a fold would train on {high} high of "
                f"{len(cases)}, and needs {MIN_CASES_PER_CLASS} of each class"
            )
    return None


def tile_corners(slide: TiledSlide, settings: WeakNetwork) -> NDArray[np.int32]:
    """The y and x of each whole tile on a regular grid that holds enough tissue."""
    tissue, cells = slide.tissue(), settings.tile_px // CELL_PX
    rows, columns = (side // cells for side in tissue.shape)
    by_tile = tissue[: rows * cells, : columns * cells].reshape(rows, cells, columns, cells)
    enough = by_tile.mean(axis=(1, 3)) >= settings.min_tissue_share
    return np.argwhere(enough).astype(np.int32) * settings.tile_px


def tile_places(
    cases: Sequence[LabelledCase], settings: WeakNetwork
) -> tuple[list[TiledSlide], list[NDArray[np.int32]]]:
    """All the slides, and for each case its tiles as rows of slide number, y and x."""
    slides: list[TiledSlide] = []
    places = []
    for case in cases:
        numbered = enumerate(case.slides, start=len(slides))
        rows = [np.insert(tile_corners(slide, settings), 0, i, axis=1) for i, slide in numbered]
        places.append(np.concatenate(rows))
        slides += case.slides
    return slides, places
