"""Cross-validates one setting of LungCNN-Histo, without class weights."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lungtmb.evaluation.estimates import guarded_over_patches
from lungtmb.models.histology.borrowed import StartingWeights
from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.models.histology.probe import train_probe
from lungtmb.models.histology.reference import score_consensus
from lungtmb.models.histology.settings import HistologySettings
from lungtmb.models.histology.training import train_replicas
from lungtmb.slides.annotations.labels import AnnotatedSlide, Labels, annotated_classes, uncontested
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tiles import tile_slide
from lungtmb.stats.estimate import Estimate, StatisticsSettings
from lungtmb.stats.roc import one_vs_rest_aucs


class OutOfFold(NamedTuple):
    """Every consensus patch, scored by the model that learnt the other folds."""

    labels: Labels
    probabilities: NDArray[np.float32]
    groups: NDArray[np.int32]  # one for each case
    folds: NDArray[np.int64]

    def mean_auc(self, statistics: StatisticsSettings) -> Estimate:
        """The mean of the classes' one-against-the-rest AUCs, with an interval over cases."""
        patches = self.labels, self.probabilities, self.groups
        mean = one_vs_rest_aucs(*patches, **statistics.model_dump())[1]
        return guarded_over_patches(mean, len(np.unique(self.groups)))


def out_of_fold(
    slides: Sequence[AnnotatedSlide],
    fold_of_case: Mapping[str, int],
    settings: HistologySettings,
    names: list[str],
    tiles: TileSettings,
    block_cells: int,
    start: StartingWeights | None = None,
) -> OutOfFold:
    """Trains LungCNN-Histo without each fold in turn, and scores that fold's consensus patches."""
    folds, parts = sorted(set(fold_of_case.values())), []
    for fold in folds:
        training = [slide for slide in slides if fold_of_case[slide.case_id] != fold]
        tiled = [tile_slide(slide.file, tiles) for slide in training]
        labels = [uncontested(slide.raters) for slide in training]
        learnt = annotated_classes(labels)
        model = Ensemble.of(
            train_replicas(tiled, labels, settings, start),
            [names[index] for index in learnt],
            settings.network,
            probe_weights=train_probe(tiled, labels, settings),
        )

        held = [slide for slide in slides if fold_of_case[slide.case_id] == fold]
        patches = score_consensus(held, model, tiles, block_cells)
        scores = np.zeros((len(patches.labels), len(names)), np.float32)
        scores[:, learnt] = patches.probabilities
        groups = patches.groups * (folds[-1] + 1) + fold
        parts.append((patches.labels, scores, groups, np.full(len(scores), fold)))
    return OutOfFold(*map(np.concatenate, zip(*parts, strict=True)))
