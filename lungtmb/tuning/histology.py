"""Cross-validates one setting of LungCNN-Histo, with a single uncalibrated replica a fold."""

from collections.abc import Mapping, Sequence

import numpy as np

from lungtmb.histology.ensemble import Ensemble
from lungtmb.histology.reference import score_consensus
from lungtmb.histology.settings import HistologySettings
from lungtmb.histology.training import train_replicas
from lungtmb.learning.saved import WEIGHTS_FILE
from lungtmb.slides.annotations.labels import annotated_classes, uncontested
from lungtmb.slides.annotations.records import AnnotatedSlide
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tiles import tile_slide
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.roc import one_vs_rest_aucs
from lungtmb.stats.settings import StatisticsSettings


def cross_validated_auc(
    slides: Sequence[AnnotatedSlide],
    fold_of_case: Mapping[str, int],
    settings: HistologySettings,
    names: list[str],
    tiles: TileSettings,
    block_cells: int,
    statistics: StatisticsSettings,
) -> Estimate:
    """The mean one-vs-rest AUC of all folds' consensus cells together."""
    folds = sorted(set(fold_of_case.values()))
    if len(folds) < 2:
        return Estimate.undefined("the annotated cases fall in one fold")
    settings = settings.model_copy(update={"replicas": 1})
    parts = []
    for fold in folds:
        training = [slide for slide in slides if fold_of_case[slide.case_id] != fold]
        labels = [uncontested(slide.raters) for slide in training]
        learnt = annotated_classes(labels)
        (fit,) = train_replicas([tile_slide(s.file, tiles) for s in training], labels, settings)
        model = Ensemble.of([fit / WEIGHTS_FILE], [names[i] for i in learnt], settings.network)

        held = [slide for slide in slides if fold_of_case[slide.case_id] == fold]
        cells = score_consensus(held, model, tiles, block_cells)
        scores = np.zeros((len(cells.labels), len(names)), np.float32)
        scores[:, learnt] = cells.probabilities
        parts.append((cells.labels, scores, cells.groups * (folds[-1] + 1) + fold))
    truth, scores, groups = (np.concatenate(part) for part in zip(*parts, strict=True))
    return one_vs_rest_aucs(truth, scores, groups, **statistics.model_dump())[1]
