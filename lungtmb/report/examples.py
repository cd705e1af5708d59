"""Chooses the slides and regions to show. How well the model did on them plays no part."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter

from lungtmb.slides.annotations.labels import UNLABELLED, Labels, annotated_classes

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
    """For each class a square rich in its consensus cells, preferring slides not yet shown."""
    candidates: dict[int, list[Region]] = defaultdict(list)
    for slide_id, consensus in slides:
        for index in annotated_classes([consensus[::SEARCH_STRIDE, ::SEARCH_STRIDE]]):
            candidates[index].append(_richest_square(slide_id, consensus, index))
    chosen: dict[int, Region] = {}
    for index, regions in sorted(candidates.items()):
        shown = Counter(region.slide_id for region in chosen.values())
        worth = [np.sum(each.consensus == index) / 4 ** shown[each.slide_id] for each in regions]
        chosen[index] = regions[np.argmax(worth)]
    return chosen


def _richest_square(slide_id: str, consensus: Labels, index: int) -> Region:
    side = min(REGION_CELLS, *consensus.shape)
    coarse = consensus[::SEARCH_STRIDE, ::SEARCH_STRIDE]
    # Other labels count a little, which draws the square onto the annotated area.
    worth = ((coarse == index) + 0.01 * (coarse != UNLABELLED)).astype(np.float32)
    means = uniform_filter(worth, max(side // SEARCH_STRIDE, 1), mode="constant")
    centre = SEARCH_STRIDE * np.array(np.unravel_index(means.argmax(), means.shape))
    top, left = np.clip(centre - side // 2, 0, np.array(consensus.shape) - side).tolist()
    return Region(slide_id, top, left, consensus[top : top + side, left : left + side].copy())
