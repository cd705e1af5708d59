"""How fast training is fed, and how soon dense training learns, on real tissue.

TISSUE_DIR is WSSS4LUAD's `train` folder. Prints JSON for each part as it finishes.
"""

import argparse
import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path

from lungtmb.learning.startup import start_tensorflow

start_tensorflow()

import numpy as np
import tensorflow as tf
from slides import write_slide
from studies import profile_parameters
from wsss4luad import COLORS

from lungtmb.learning.augmentation import augmented
from lungtmb.learning.bags import balanced_bags
from lungtmb.learning.batches import batches
from lungtmb.learning.fit import Task, Trainer
from lungtmb.learning.runtime import configure
from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.models.histology.network import build_network, labelled_cross_entropy, window_px
from lungtmb.models.histology.training import Windows, window_sampler
from lungtmb.models.weakly_supervised import LabelledCase
from lungtmb.models.ws_s1.tiles import PixelTiles
from lungtmb.pipeline.files import file_md5
from lungtmb.slides.annotations.labels import read_labels
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.slides.settings import ClassSettings
from lungtmb.slides.tiles import tile_slide
from lungtmb.stats.roc import one_vs_rest_aucs

WANTED_AUC, LEARNING_RATE = 0.9, 0.003


def mpx_per_cpu_s(dataset: tf.data.Dataset) -> float:
    stream = iter(dataset)
    next(stream)
    started = time.process_time()
    pixels = sum(np.prod(batch[0].shape[:3]) for batch in stream)
    return round(pixels / 1e6 / (time.process_time() - started))


def plain_pipeline(folder: Path, steps: int) -> tf.data.Dataset:
    """As tutorials write it, on the JPEG tiles of the same slide."""

    def load(path: tf.Tensor) -> tf.Tensor:
        image = tf.image.convert_image_dtype(tf.io.decode_jpeg(tf.io.read_file(path)), tf.float32)
        image = tf.image.random_contrast(tf.image.random_brightness(image, 0.06), 0.8, 1.2)
        return tf.image.random_hue(tf.image.random_saturation(image, 0.94, 1.06), 0.01)

    files = tf.data.Dataset.list_files(f"{folder}/*.jpg", seed=0).repeat()
    images = files.map(load, tf.data.AUTOTUNE).batch(16).take(steps)
    return images.map(lambda batch: (batch,)).prefetch(2)


def input_rates(tissue_dir: Path, scratch: Path) -> dict[str, float]:
    paper = profile_parameters("paper")
    path = write_slide(scratch / "slide.svs", tissue_dir, 16_000, 16_000, 0.5, "jpeg", 1)
    slide = tile_slide(SlideFile(path, file_md5(path), 0.5), paper.tiles)
    labels = np.zeros(slide.tissue().shape, np.int8)
    windows = window_sampler([slide], [labels], Windows.of_replicas(paper.train_histology))
    cases = [LabelledCase([slide], high, 0) for high in (False, True)]
    tiles = PixelTiles(paper.train_weak.network, cases)
    bags = balanced_bags([False, True], tiles, paper.train_weak)
    colors = partial(augmented, limits=paper.train_histology.fit.perturbation)
    tf.random.set_seed(0)
    return {
        "histology_windows": mpx_per_cpu_s(batches(windows, 0, 0, 50)),  # from plain pixels
        "weak_bags": mpx_per_cpu_s(batches(bags, 0, 0, 40)),
        # With the augmentation that the training step does, on a GPU if there is one.
        "histology_windows_perturbed": mpx_per_cpu_s(batches(windows, 0, 0, 15).map(colors)),
        "weak_bags_perturbed": mpx_per_cpu_s(batches(bags, 0, 0, 10).map(colors)),
        "plain_tf_data": mpx_per_cpu_s(plain_pipeline(slide.folder, 50)),
    }


def learning_curve(tissue_dir: Path, window_cells: int, limit_s: float) -> dict[str, object]:
    """Trains the demo network until every third field, held back, reaches `WANTED_AUC`."""
    demo = profile_parameters("demo")
    usual = demo.train_histology
    sides = [
        window_px(cells, usual.network.context_px) for cells in (usual.window_cells, window_cells)
    ]
    windows = round(usual.fit.batch_size * (sides[0] / sides[1]) ** 2)  # equal pixels a step
    fit = usual.fit.model_copy(update={"batch_size": windows})
    settings = usual.model_copy(update={"window_cells": window_cells, "fit": fit})
    classes = ClassSettings(names=list(COLORS), tumor=["tumor"], aliases={}, colors=COLORS)
    fields = [
        (
            tile_slide(SlideFile(path, file_md5(path), 1), demo.tiles),
            read_labels(tissue_dir / "mask" / path.name, Slide(path, 1), classes).labels,
        )
        for path in sorted(tissue_dir.glob("img/*.png"))
    ]
    held, training = fields[::3], fields[1::3] + fields[2::3]
    sample = window_sampler(*zip(*training, strict=True), Windows.of_replicas(settings))
    build = partial(build_network, settings.network, len(COLORS))
    # A constant rate, so that neither run is favoured by where its schedule ends.
    trainer = Trainer(Task("", 0, build, sample, labelled_cross_entropy), settings.fit)
    trainer.optimizer.schedule = lambda _: LEARNING_RATE
    stream = iter(batches(sample, 0, 0, 10**6))
    trainer.step(*next(stream))  # traces the graph
    curve, waited_s, trained_s, checked_at_s = {}, 0.0, 0.0, 2.0
    while trained_s < limit_s and max(curve.values(), default=0) < WANTED_AUC:
        while trained_s < checked_at_s:
            started = time.monotonic()
            batch = next(stream)
            waited_s += time.monotonic() - started
            trainer.step(*batch).numpy()
            trained_s += time.monotonic() - started
        checked_at_s *= 1.5
        trainer.renormalize()
        model = Ensemble([trainer.network], list(COLORS), settings.network)
        scores = [model.at_patches(slide, labels >= 0, 128)[:, 0] for slide, labels in held]
        truth = np.concatenate([labels[labels >= 0] for _, labels in held])
        mean = one_vs_rest_aucs(truth, np.concatenate(scores), draws=1)[1]
        curve[round(trained_s, 1)] = round(mean.value, 3)
    return {"auc_by_second": curve, "share_waiting_for_input": round(waited_s / trained_s, 4)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tissue_dir", type=Path)
    parser.add_argument("--limit-s", type=float, default=120, help="of each training; 0 skips them")
    given = parser.parse_args()
    configure()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LUNGTMB_WORK"] = scratch
        print(json.dumps({"mpx_per_cpu_s": input_rates(given.tissue_dir, Path(scratch))}))
        for cells in (16, 1) if given.limit_s else ():
            curve = learning_curve(given.tissue_dir, cells, given.limit_s)
            print(json.dumps({"window_cells": cells, **curve}), flush=True)
