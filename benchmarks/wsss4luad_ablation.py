"""What each part of the `improved` profile contributes, by cross-validation inside TRAIN_DIR.

Alternate fields make two folds. Prints one line of JSON a row. Fits stay in the work store.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from sklearn.metrics import jaccard_score, roc_auc_score
from studies import profile_parameters
from wsss4luad import COLORS, PARAMS, fields

from lungtmb.learning.startup import start_tensorflow
from lungtmb.models.histology.calibration import fit_class_weights
from lungtmb.pipeline.files import file_md5
from lungtmb.slides.annotations.labels import AnnotatedSlide, AnnotationFile, label_patches
from lungtmb.slides.reading.reader import SlideFile
from lungtmb.study.parameters import Parameters

# Half the fields get shorter fits.
PROBE = profile_parameters("improved").train_histology.network.model_dump()["probe"]
PROBED = {"network.probe": PROBE | {"windows": 80}}
SCRATCH = {"replicas": 1, "fit.rounds": 1, "fit.steps_per_round": 350}
IMAGENET = {
    "network.width": 1.0,
    "network.pretrained": PROBE["pretrained"] | {"frozen_layers": 5},
    "replicas": 1,
    "fit.batch_size": 4,
    "fit.learning_rate": 0.001,
}
ROWS = {  # changes to the demo's train_histology
    "from scratch": SCRATCH,
    "from scratch, 239 px": SCRATCH | {"network.context_px": 239},
    "from scratch, probe": SCRATCH | PROBED,
    "from scratch, probe, two replicas": SCRATCH | PROBED | {"replicas": 2},
    "from scratch, probe, eight orientations": SCRATCH | PROBED | {"network.orientations": 8},
    "ImageNet": IMAGENET,
    "ImageNet, probe": IMAGENET | PROBED,
}


def annotated(image: Path, mask: Path, params: Parameters) -> AnnotatedSlide:
    file = SlideFile(image, file_md5(image), 1.0)
    labels = label_patches(file, AnnotationFile(mask, file_md5(mask)), params.classes)
    return AnnotatedSlide(image.stem, image.stem, params.inputs.source, file, [labels])


def measure(labels: np.ndarray, scores: np.ndarray) -> dict[str, object]:
    scores = scores / scores.sum(axis=1, keepdims=True)
    auc = [roc_auc_score(labels == index, column) for index, column in enumerate(scores.T)]
    return {
        "mean_auc": np.mean(auc),
        "miou": jaccard_score(labels, scores.argmax(axis=1), average="macro"),
        "auc": dict(zip(COLORS, auc, strict=True)),
    }


def cross_validate(folder: Path, changes: dict[str, object]) -> dict[str, object]:
    from lungtmb.tuning.histology import out_of_fold

    changes = {f"train_histology.{key}": value for key, value in changes.items()}
    params = profile_parameters("demo", PARAMS | changes)
    slides = [annotated(image, mask, params) for image, mask in fields(folder)]
    labels, scores, _, folds = out_of_fold(
        slides,
        {slide.case_id: number % 2 for number, slide in enumerate(slides)},
        params.train_histology,
        list(COLORS),
        params.tiles,
        params.map_slides.block_cells,
    )
    weights = [
        fit_class_weights(labels[folds != fold], scores[folds != fold], params.calibrate.shrinkage)
        for fold in (0, 1)
    ]
    weighted = measure(labels, scores * np.array(weights)[folds])
    return measure(labels, scores) | {"with_the_other_folds_class_weights": weighted}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_dir", type=Path)
    folder = parser.parse_args().train_dir
    start_tensorflow()
    for name, changes in ROWS.items():
        print(json.dumps({"row": name, **cross_validate(folder, changes)}), flush=True)
