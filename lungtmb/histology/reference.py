"""The model's scores beside the raters' consensus, cell by cell."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lungtmb.histology.ensemble import Ensemble, Probabilities
from lungtmb.pipeline.files import array_digest
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.pipeline.store import cached
from lungtmb.slides.labels import UNLABELLED, Labels, unanimous
from lungtmb.slides.records import AnnotatedSlide
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tiles import tile_slide


class ScoredCells(NamedTuple):
    labels: Labels
    probabilities: Probabilities
    groups: NDArray[np.intp]  # a number for each case, whose slides are not independent


def score_consensus(
    slides: Iterable[AnnotatedSlide], model: Ensemble, tiles: TileSettings, block_cells: int
) -> ScoredCells:
    """Every cell on which the raters agree, whether or not the tissue mask kept it."""

    def score(slide: AnnotatedSlide) -> tuple[Labels, Probabilities]:
        tiled, reference = tile_slide(slide.file, tiles), unanimous(slide.raters)
        wanted = reference != UNLABELLED

        def write_scores(folder: Path) -> None:
            np.save(folder / "scores.npy", model.at_cells(tiled, wanted, block_cells))

        key = (tiled.key, array_digest([wanted]), model.key, block_cells)
        return reference[wanted], np.load(cached("cell_scores", key, write_scores) / "scores.npy")

    slides = list(slides)
    labels, scores = zip(*map_with_progress(score, slides, "Annotated cells"), strict=True)
    cases = np.unique([slide.case_id for slide in slides], return_inverse=True)[1]
    groups = np.repeat(cases, [len(each) for each in labels])
    return ScoredCells(np.concatenate(labels), np.concatenate(scores), groups)
