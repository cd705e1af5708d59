"""A case's bag of tiles, pooled over its slides, and the sets of cases that models learn from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungtmb.cohort.folds import MIN_CASES_PER_CLASS
from lungtmb.slides.embeddings.store import Embeddings, store_embeddings
from lungtmb.slides.settings import CELL_PX, TileSettings
from lungtmb.slides.tiles import TiledSlide, tiled_slides
from lungtmb.weak.settings import WeakNetwork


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
) -> dict[str, LabelledCase]:
    """The cases with a tile and no unusable slide, by ID, from slides' rows.

    The rows need `high` and `weak_fold`.
    """
    cases = {}
    for (case_id, high, fold), group in rows.groupby(["case_id", "high", "weak_fold"]):
        slides = tiled_slides(group, inputs, tiles)
        has_tiles = any(len(tile_corners(slide, network)) for slide in slides)
        if has_tiles and not any(slide.unusable for slide in slides):
            cases[case_id] = LabelledCase(slides, bool(high), int(fold))
    return cases


def embedded_cases(rows: pd.DataFrame, inputs: Path) -> dict[str, EmbeddedCase]:
    """The cases that have `high` and `weak_fold`, by ID, from rows of embedding files."""
    return {
        case_id: EmbeddedCase(stored_embeddings(group, inputs), bool(high), int(fold))
        for (case_id, high, fold), group in rows.groupby(["case_id", "high", "weak_fold"])
    }


def stored_embeddings(rows: pd.DataFrame, inputs: Path) -> list[Embeddings]:
    return [store_embeddings(inputs / row.path, row.md5) for row in rows.itertuples()]


def content_key(cases: Sequence[Case]) -> object:
    """All that a model learns from, as a key for the work store. Folds are no part of it."""
    return [([slide.key for slide in case.slides], case.label) for case in cases]


def training_sets(cases: Iterable[Case], folds: int) -> list[list[Case]]:
    """For each fold the cases of the other folds, and last, for the final model, all cases."""
    cases = list(cases)
    return [*([case for case in cases if case.fold != fold] for fold in range(folds)), cases]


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
