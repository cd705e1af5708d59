"""The model's scores beside the raters' consensus, patch by patch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.pipeline.files import array_digest
from lungtmb.pipeline.parallel import map_inference
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations.labels import UNLABELLED, AnnotatedSlide, Labels, unanimous
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tiles import TiledSlide, tile_slide

REPLICA_PATCHES_PER_SLIDE = 2000  # enough to see how replicas differ; all would take gigabytes


class ScoredPatches(NamedTuple):
    """The patches on which the raters agree, each with its label and the model's probabilities."""

    labels: Labels
    probabilities: NDArray[np.float32]  # patches by classes
    groups: NDArray[np.int32]  # each patch's place in `cases`, whose slides are not independent
    cases: NDArray[np.str_]
    slide_of_cell: NDArray[np.int32]
    slides: NDArray[np.str_]
    positions: NDArray[np.int32]  # in the slide's flattened grid
    sampled: NDArray[np.intp]  # the patches of `replica_probabilities`
    replica_probabilities: NDArray[np.float32]  # those patches by replicas by classes

    def reweighted(self, class_weights: NDArray[np.float64]) -> "ScoredPatches":
        """The same patches, with the probabilities that these class weights give."""

        def weigh(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
            scores = probabilities * class_weights.astype(np.float32)
            return np.asarray(scores / scores.sum(axis=-1, keepdims=True))

        return self._replace(
            probabilities=weigh(self.probabilities),
            replica_probabilities=weigh(self.replica_probabilities),
        )

    def save(self, path: Path, names: list[str], model_classes: list[str]) -> None:
        """Writes a .npz file, in which `labels` index `names`.

        The last axis of the probabilities is `model_classes`.
        """
        np.savez(path, names=names, classes=model_classes, **self._asdict())


def score_consensus(
    slides: Iterable[AnnotatedSlide], model: Ensemble, tiles: TileSettings, block_cells: int
) -> ScoredPatches:
    """The scores of each patch on which the raters agree, be it in the tissue mask or not."""

    def score(slide: AnnotatedSlide) -> tuple[NDArray[Any], ...]:
        tiled = tile_slide(slide.file, tiles)
        return _scored_reference(tiled, unanimous(slide.raters), model, block_cells)

    slides = list(slides)
    by_slide = map_inference(score, slides, "Annotated patches")
    labels, positions, sampled, scores, replicas = map(np.concatenate, zip(*by_slide, strict=True))
    cases, case_of_slide = np.unique([slide.case_id for slide in slides], return_inverse=True)
    slide_of_cell = np.arange(len(slides), dtype=np.int32).repeat([len(s[0]) for s in by_slide])
    return ScoredPatches(
        labels,
        scores,
        case_of_slide.astype(np.int32)[slide_of_cell],
        cases,
        slide_of_cell,
        np.array([slide.slide_id for slide in slides]),
        positions,
        np.flatnonzero(sampled),
        replicas,
    )


def _scored_reference(
    slide: TiledSlide, reference: Labels, model: Ensemble, block_cells: int
) -> tuple[NDArray[Any], ...]:
    """The labelled patches' labels and positions, which of them are sampled, and their scores."""
    wanted = reference != UNLABELLED
    positions = np.flatnonzero(wanted).astype(np.int32)
    sampled = np.random.default_rng(0).permutation(len(positions)) < REPLICA_PATCHES_PER_SLIDE

    def write_scores(folder: Path) -> None:
        scores = model.at_patches(slide, wanted, block_cells)
        np.savez(folder / "scores.npz", scores[:, 0], scores[sampled, 1:])

    key = (slide.key, array_digest([wanted]), model.key, block_cells)
    with np.load(cached("patch_scores", key, write_scores, slide.store) / "scores.npz") as saved:
        return reference[wanted], positions, sampled, *saved.values()
