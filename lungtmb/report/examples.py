"""Chooses the slides and regions to show. How well the model did on them plays no part."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter

from lungtmb.slides.labels import UNLABELLED, Labels, annotated_classes

REGION_CELLS = 125  # 1 mm
SEARCH_STRIDE = 4  # in cells; a whole slide has millions


@dataclass(frozen=True)
class Region:
    slide_id: str
    top: int  # in cells
    left: int
    consensus: Labels


def varied_slides(cells: pd.DataFrame, count: int) -> list[str]:
    """From slides by classes: each next slide is richest in what the earlier ones lack."""
    shares = cells.div(cells.sum(axis=1), axis=0).dropna()
    chosen: list[str] = []
    for _ in range(min(count, len(shares))):
        variety = np.sqrt(shares.drop(chosen) + shares.loc[chosen].sum()).sum(axis=1)
        chosen.append(variety.idxmax())
    return chosen


def richest_regions(slides: Iterable[tuple[str, Labels]]) -> dict[int, Region]:
    """For each class, the square that holds most of its consensus cells."""
    best: dict[int, tuple[float, Region]] = {}
    for slide_id, consensus in slides:
        side = min(REGION_CELLS, *consensus.shape)
        coarse = consensus[::SEARCH_STRIDE, ::SEARCH_STRIDE]
        for index in annotated_classes([coarse]):
            # Other labels count a little, which centres the square on the annotated area.
            worth = ((coarse == index) + 0.01 * (coarse != UNLABELLED)).astype(np.float32)
            sums = uniform_filter(worth, max(side // SEARCH_STRIDE, 1), mode="constant") * side**2
            if index not in best or sums.max() > best[index][0]:
                centre = SEARCH_STRIDE * np.array(np.unravel_index(sums.argmax(), sums.shape))
                top, left = np.clip(centre - side // 2, 0, np.array(consensus.shape) - side)
                labels = consensus[top : top + side, left : left + side].copy()
                best[index] = float(sums.max()), Region(slide_id, int(top), int(left), labels)
    return {index: best[index][1] for index in sorted(best)}
