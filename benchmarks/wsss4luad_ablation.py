"""What each part of the `improved` profile contributes, by cross-validation inside TRAIN_DIR.

Alternate fields make two folds. Prints one line of JSON a row. Fits stay in the work store.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import jaccard_score, roc_auc_score
from wsss4luad import COLORS, PARAMS, fields

from lungtmb.histology.calibration import fit_class_weights
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.code import CODE_ROOT
from lungtmb.pipeline.files import file_md5
from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.slides.annotations.labels import AnnotationFile, label_cells
from lungtmb.slides.annotations.records import AnnotatedSlide
from lungtmb.slides.reading.reader import SlideFile
from lungtmb.slides.tiles import tile_slide
from lungtmb.study.parameters import Parameters
from lungtmb.study.profiles import read_profile, set_params

UPRIGHT = {"replicas": 1, "network.orientations": 1}
ROWS = {  # a profile, and changes to its train_histology; half the fields get shorter fits
    "from scratch": ("demo", UPRIGHT | {"fit.rounds": 1, "fit.steps_per_round": 350}),
    "pretrained": ("improved", UPRIGHT | {"fit.rounds": 4}),
    "eight orientations": ("improved", {"replicas": 1, "fit.rounds": 4}),
}


def parameters(profile: str, changes: dict[str, object]) -> Parameters:
    changes = {f"train_histology.{key}": value for key, value in changes.items()}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(shutil.copy(CODE_ROOT / PARAMS_FILE, scratch))
        set_params(path.parent, read_profile(CODE_ROOT, profile) | PARAMS | changes)
        return parse(Parameters, read_yaml(path))


def annotated(image: Path, mask: Path, params: Parameters) -> AnnotatedSlide:
    file = SlideFile(image, file_md5(image), 1.0)
    labels = label_cells(file, AnnotationFile(mask, file_md5(mask)), params.classes)
    return AnnotatedSlide(image.stem, image.stem, params.inputs.source, file, [labels])


def out_of_fold(folder: Path, params: Parameters) -> list:
    """Each fold's cells, scored by the network that learnt the other."""
    from lungtmb.histology.ensemble import Ensemble
    from lungtmb.histology.reference import score_consensus
    from lungtmb.histology.training import train_replicas
    from lungtmb.learning.saved import WEIGHTS_FILE

    def score(held: list[AnnotatedSlide], training: list[AnnotatedSlide]):
        tiled = [tile_slide(slide.file, params.tiles) for slide in training]
        fits = train_replicas(tiled, [s.raters[0] for s in training], params.train_histology)
        weights = [fit / WEIGHTS_FILE for fit in fits]
        model = Ensemble.of(weights, list(COLORS), params.train_histology.network)
        return score_consensus(held, model, params.tiles, params.map_slides.block_cells)

    slides = [annotated(image, mask, params) for image, mask in fields(folder)]
    return [score(slides[fold::2], slides[1 - fold :: 2]) for fold in (0, 1)]


def measure(folds: list) -> dict[str, object]:
    labels = np.concatenate([cells.labels for cells in folds])
    scores = np.concatenate([cells.probabilities for cells in folds])
    auc = [roc_auc_score(labels == index, column) for index, column in enumerate(scores.T)]
    iou = jaccard_score(labels, scores.argmax(axis=1), average=None)
    return {
        "mean_auc": np.mean(auc),
        "miou": iou.mean(),
        "auc": dict(zip(COLORS, auc, strict=True)),
        "iou": dict(zip(COLORS, iou, strict=True)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_dir", type=Path)
    folder = parser.parse_args().train_dir
    start_tensorflow()
    for name, row in ROWS.items():
        params = parameters(*row)
        folds = out_of_fold(folder, params)
        shrinkage = params.calibrate.shrinkage
        calibrated = [
            cells.reweighted(fit_class_weights(other.labels, other.probabilities, shrinkage))
            for cells, other in zip(folds, folds[::-1], strict=True)
        ]
        result = {"row": name, **measure(folds), "with_class_weights": measure(calibrated)}
        print(json.dumps(result), flush=True)
