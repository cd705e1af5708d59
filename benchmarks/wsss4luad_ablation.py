"""The `improved` profile beside other settings: cross-validated on WSSS4LUAD, and timed in mapping.

Neighbouring fields often look like one slide, so both ways to make two folds keep them together:
`folders` makes each folder a fold, and `runs` deals out runs of five fields in turn. Prints a line
of JSON for each fold, and one with each setting's cost. Fits stay in the work store.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import jaccard_score, roc_auc_score
from slides import write_slide
from studies import profile_parameters
from wsss4luad import COLORS, PARAMS, PROBE, fields

from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.files import file_md5
from lungtmb.slides.annotations.labels import AnnotatedSlide, AnnotationFile, label_patches
from lungtmb.slides.reading.reader import SlideFile
from lungtmb.slides.settings import PATCH_MM2
from lungtmb.slides.tiles import tile_slide
from lungtmb.study.parameters import Parameters

SETTINGS = {  # changes to the profile's train_histology
    "improved": {},
    "no probe": {"network.probe": None},
    "narrow with probe": {
        "network.context_px": 143,
        "network.width": 0.1,
        "network.pretrained": None,
        "network.probe": PROBE,
        "replicas": 4,
        "fit.rounds": 7,
        "fit.learning_rate": 0.01,
    },
}
DRAWS, RUN_FIELDS = ("folders", "runs"), 5
SLIDE_PX = 5600  # at 1 µm/px and half tissue, so 16 mm²


def annotated(image: Path, mask: Path, params: Parameters) -> AnnotatedSlide:
    file = SlideFile(image, file_md5(image), 1.0)
    labels = label_patches(file, AnnotationFile(mask, file_md5(mask)), params.classes)
    return AnnotatedSlide(str(image), str(image), params.inputs.source, file, [labels])


def measure(labels: np.ndarray, scores: np.ndarray) -> dict[str, object]:
    auc = [roc_auc_score(labels == index, column) for index, column in enumerate(scores.T)]
    either = labels < 2
    tumor, stroma, _ = scores[either].T
    return {
        "mean_auc": np.mean(auc),
        "miou": jaccard_score(labels, scores.argmax(axis=1), average="macro"),
        "auc": dict(zip(COLORS, auc, strict=True)),
        "tumor_against_stroma": roc_auc_score(labels[either] == 0, tumor / (tumor + stroma)),
    }


def cross_validate(folders: list[Path], draw: str, params: Parameters) -> Iterator[dict]:
    """The figures of each fold, from a model that was trained on the other."""
    from lungtmb.tuning.histology import out_of_fold

    slides = [annotated(*field, params) for folder in folders for field in fields(folder)]
    by_folder = [fold for fold, folder in enumerate(folders) for _ in fields(folder)]
    dealt = by_folder if draw == "folders" else [n // RUN_FIELDS % 2 for n in range(len(slides))]
    labels, scores, _, folds = out_of_fold(
        slides,
        {slide.case_id: fold for slide, fold in zip(slides, dealt, strict=True)},
        params.train_histology,
        list(COLORS),
        params.tiles,
        params.map_slides.block_cells,
    )
    for fold in (0, 1):
        yield {"draw": draw, "fold": fold, **measure(labels[folds == fold], scores[folds == fold])}


def mapping_cost(folder: Path, params: Parameters) -> dict[str, float]:
    """The CPU time for a generated slide's patches. Random weights take as long as any."""
    from lungtmb.models.histology.ensemble import Ensemble
    from lungtmb.models.histology.network import build_network, build_probe

    network, names = params.train_histology.network, list(COLORS)
    replicas = [build_network(network, len(names))] * params.train_histology.replicas
    probe = network.probe and build_probe(network.probe, len(names))
    model = Ensemble(replicas, names, network, probe=probe)
    with tempfile.TemporaryDirectory() as scratch:
        path = write_slide(Path(scratch, "slide.svs"), folder, SLIDE_PX, SLIDE_PX, 1, "jpeg")
        tiles = profile_parameters("improved").tiles  # for slides, not for small fields
        slide = tile_slide(SlideFile(path, file_md5(path), 1.0), tiles)
        started = time.process_time()
        model.at_patches(slide, slide.tissue(), params.map_slides.block_cells)
        cpu_s = time.process_time() - started
    return {"tissue_mm2": slide.tissue_patches * PATCH_MM2, "mapping_cpu_s": cpu_s}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs=2, metavar="DIR")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--draws", nargs="*", choices=DRAWS, default=DRAWS, help="none: cost alone")
    given = parser.parse_args()
    start_tensorflow()
    for name in given.settings:
        changes = {f"train_histology.{key}": value for key, value in SETTINGS[name].items()}
        params = profile_parameters("improved", PARAMS | changes)
        for draw in given.draws:
            for figures in cross_validate(given.folders, draw, params):
                print(json.dumps({"setting": name, **figures}), flush=True)
        print(json.dumps({"setting": name, **mapping_cost(given.folders[0], params)}), flush=True)
