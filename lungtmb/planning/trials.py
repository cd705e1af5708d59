"""Real training steps and real blocks at their true size, scaled up to whole stages.

Each trial runs in a process of its own. Its networks have learnt nothing, which costs the same.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from lungtmb.errors import LungtmbError
from lungtmb.learning.bag_layers import bag_cross_entropy
from lungtmb.learning.bags import balanced_bags
from lungtmb.learning.batches import batches
from lungtmb.learning.device import explaining_memory_errors, require_gpu
from lungtmb.learning.fit import Task, Trainer
from lungtmb.learning.pretrained import start_mobilenet
from lungtmb.learning.runtime import configure
from lungtmb.learning.saved import load_network
from lungtmb.learning.settings import WEIGHTS_FILE, FitSettings
from lungtmb.learning.windows import tiles_within_reach
from lungtmb.models.histology import network as histology
from lungtmb.models.histology.blocks import Box, block_side, blocks_of
from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.models.histology.training import Windows, untrained_replica, window_sampler
from lungtmb.models.weakly_supervised import LabelledCase
from lungtmb.models.ws_s1 import network as ws_s1
from lungtmb.models.ws_s1.model import WsS1, tile_corners
from lungtmb.models.ws_s1.scoring import SlideScorer
from lungtmb.models.ws_s1.tiles import PixelTiles
from lungtmb.pipeline.locations import inputs_folder
from lungtmb.pipeline.parallel import map_inference
from lungtmb.planning import encoder_trials
from lungtmb.planning.costs import ENOUGH_SECONDS, GB, Cost, Figures, repeated, timed
from lungtmb.planning.slides import evenly, mapped_px, split_rows, stored_slides
from lungtmb.slides.annotations.labels import (
    UNLABELLED,
    AnnotatedSlide,
    annotated_slides,
    unanimous,
    uncontested,
)
from lungtmb.slides.settings import PATCH_PX
from lungtmb.slides.tiles import TiledSlide
from lungtmb.study.parameters import Parameters

QUICK_SETUP_CPU_SECONDS = 15
MOST_TRAINING_SLIDES = 3
SCORED_PX = 2048**2  # of one slide: enough tiles to fill a batch
WEIGHTS = Path(WEIGHTS_FILE)  # in the scratch copy


def run_trial(trial: str, params: Parameters, slides: pd.DataFrame) -> Figures:
    """The figures of the trial that has this name, with its peak on any GPU."""
    on_gpu = configure() == "GPU"
    with explaining_memory_errors("A step", "lower the network's `fit.batch_size` in params.yaml"):
        figures: Figures = (vars(encoder_trials) | globals())[trial](params, slides)
    if on_gpu:
        figures["gpu_gb"] = tf.config.experimental.get_memory_info("GPU:0")["peak"] / GB
    return figures


def train_histology(params: Parameters, slides: pd.DataFrame) -> Figures:
    """The cost of reading the labels and of one `member`, and the bytes of unpacked pixels."""
    settings, tile_px = params.train_histology, params.tiles.size_px
    windows = Windows.of_replicas(settings)
    with timed() as once:
        labels = {s.slide_id: uncontested(s.raters) for s in _annotated("histo_train", params)}
    unpacked_tiles = 0
    for row in slides.loc[list(labels)].itertuples():
        labelled, shape_px = labels[str(row.Index)] != UNLABELLED, (row.height, row.width)
        wanted = tiles_within_reach(labelled, windows.reach_px, shape_px, tile_px)
        unpacked_tiles += int(np.count_nonzero(wanted & row.tile_mask if row.seen else wanted))

    build = partial(untrained_replica, settings.network, list(labels.values()), None, 0)
    tiled = dict(list(_usable("histo_train", params).items())[:MOST_TRAINING_SLIDES])
    with timed() as sampling:
        sample = window_sampler(list(tiled.values()), [labels[name] for name in tiled], windows)
    task = Task("LungCNN-Histo", 0, build, sample, histology.labelled_cross_entropy)
    cold, setup, step, normalization, _ = _train(task, settings.fit)
    steps = settings.fit.rounds * settings.fit.steps_per_round
    return {
        "once": once + cold,
        "member": sampling + setup + steps * step + normalization,
        "step": step,
        "weights_bytes": WEIGHTS.stat().st_size,
        "unpacked_bytes": unpacked_tiles * 3 * tile_px**2,
    }


def map_slides(params: Parameters, slides: pd.DataFrame) -> Figures:
    """The cost of loading the replicas and of each `pixel`, and the annotated pixels to score."""
    settings, names = params.train_histology, params.classes.names
    histology.build_network(settings.network, len(names)).save_weights(WEIGHTS)
    side = params.map_slides.block_cells
    tiled = evenly(list(_usable("slides", params).values()), 64)
    # A whole block can take minutes, so the trial maps pieces that are a quarter as wide.
    pieces = [
        (mapped_px(tissue[box], params), slide, box)
        for slide in tiled
        for tissue in [slide.tissue()]
        for box in blocks_of(tissue, -(-side // 4))
    ]
    pieces.sort(key=lambda piece: piece[0])

    def classify(piece: tuple[int, TiledSlide, Box]) -> int:
        pixels, slide, box = piece
        wanted = np.zeros_like(tissue := slide.tissue())
        wanted[box] = tissue[box]
        list(ensemble.blocks(slide, wanted, side))
        return pixels

    with timed() as once:
        ensemble = Ensemble.of([WEIGHTS] * settings.replicas, names, settings.network)
    with timed() as first:
        first_px = classify(pieces[0])
    pixel = _rate(classify, pieces)
    # For the peak: the top row and the far corner of a block of the largest slide.
    largest = max(tiled, key=lambda slide: slide.tissue_patches)
    rim = np.zeros_like(largest.tissue())
    block = rim[: block_side(side), : block_side(side)]
    block[0] = block[-1, -1] = True
    list(ensemble.blocks(largest, rim, side))
    figures = {"once": once + (first - first_px * pixel).clip(0), "pixel": pixel}
    figures["block"] = pixel * (side * PATCH_PX) ** 2
    for name in ("histo_calibration", "histo_test"):
        scored = [unanimous(slide.raters) != UNLABELLED for slide in _annotated(name, params)]
        figures[name] = sum(mapped_px(wanted, params) for wanted in scored)
    return figures


def train_weak(params: Parameters, slides: pd.DataFrame) -> Figures:
    """The cost of one `member`, if it runs every round and if it stops as early as it can."""
    settings, fit = params.train_weak, params.train_weak.fit
    cases, tiles_per_patch = _cases_with_tiles(params)
    tiles = PixelTiles(settings.network, cases)

    def build() -> keras.Model:
        return start_mobilenet(ws_s1.build_network(settings.network), settings.network.pretrained)

    sample = balanced_bags([case.label for case in cases], tiles, settings)
    once, setup, step, normalization, network = _train(
        Task("WS-S1", 0, build, sample, bag_cross_entropy), fit
    )
    most = min(settings.validation_tiles, _batch_tiles(params))
    of_case = slides[slides.case_id.isin(split_rows("ws_train").case_id)].groupby("case_id")
    scored_cases = min(_batch_tiles(params) // most, of_case.ngroups)
    bags = _bags(tiles, dict.fromkeys(range(scored_cases), most))
    with timed() as first:
        tiles.outputs(network, _bags(tiles, {0: 1}))
    scoring = repeated(lambda: tiles.outputs(network, bags))
    with timed() as loading:
        load_network(WEIGHTS, partial(ws_s1.build_network, settings.network))

    sampled = (of_case.tissue_patches.sum() * tiles_per_patch).clip(upper=settings.validation_tiles)
    folds = params.split.weak_folds  # a case trains all the members but its own fold's
    all_cases = scoring / sum(map(len, bags)) * sampled.sum() * folds / (folds + 1)
    each_round = fit.steps_per_round * step + normalization + settings.validation_share * all_cases
    fixed = setup + 2 * first + loading + all_cases  # at the end, the scores are standardised
    return {
        "once": once,
        "member": fixed + fit.rounds * each_round,
        "least_member": fixed + min(fit.rounds, settings.patience_rounds + 1) * each_round,
        "step": step,
        "weights_bytes": WEIGHTS.stat().st_size,
    }


def score_weak(params: Parameters, slides: pd.DataFrame) -> Figures:
    """The cost of loading WS-S1's members, and of scoring `all` the slides with them."""
    settings = params.train_weak.network
    ws_s1.build_network(settings).save_weights(WEIGHTS)
    cases, tiles_per_patch = _cases_with_tiles(params)
    tiled = sorted((case.slides[0] for case in cases), key=lambda slide: slide.tissue_patches)

    def score(slide: TiledSlide, most_tiles: int = _batch_tiles(params)) -> int:
        return len(scorer.outputs_at(slide, tile_corners(slide, settings)[:most_tiles]))

    with timed() as once:
        scorer = SlideScorer([WEIGHTS] * (params.split.weak_folds + 1), settings)
        score(tiled[0], 1)
    tile = _rate(score, tiled)
    return {"once": once, "tile": tile, "all": tile * tiles_per_patch * slides.tissue_patches.sum()}


class _Training(NamedTuple):
    once: Cost  # what only the first network of a process pays
    setup: Cost  # of building a network and compiling its step
    step: Cost
    normalization: Cost
    network: keras.Model


def _train(task: Task, settings: FitSettings) -> _Training:
    """Takes real steps for a few seconds, and two at least."""

    def start() -> tuple[Trainer, Iterator[Any]]:
        trainer = Trainer(task, settings.model_copy(update={"normalization_batches": 1}))
        require_gpu(task.name, trainer.flop)
        stream = iter(batches(task.sample, trainer.seed, 0, 10**6))
        float(trainer.step(*next(stream)))
        trainer.renormalize()
        trainer.network.save_weights(WEIGHTS)
        return trainer, stream

    with timed() as cold:
        trainer, stream = start()
    warm = cold
    if cold[1] < QUICK_SETUP_CPU_SECONDS:  # a small network, for which setting up counts
        del trainer, stream
        with timed() as warm:
            trainer, stream = start()
    step = repeated(lambda: float(trainer.step(*next(stream))))
    batch = repeated(trainer.renormalize)
    once, setup = (cold - warm).clip(0), (warm - step - batch).clip(0)
    return _Training(once, setup, step, batch * settings.normalization_batches, trainer.network)


def _rate(work: Callable[[Any], int], by_size: Sequence[Any]) -> Cost:
    """The cost of a unit, from items small to large. `work` returns an item's units."""
    count = 2
    while True:
        items = evenly(list(by_size), count)
        if configure() == "GPU":  # which plans each of its few shapes once
            map_inference(work, items, "Warming up")
        with timed() as cost:
            units = sum(map_inference(work, items, "Trial"))
        if cost[0] > ENOUGH_SECONDS or count >= len(by_size):
            return cost / units
        count *= 4


def _bags(tiles: PixelTiles, most_tiles: dict[int, int]) -> list[NDArray[np.int64]]:
    """The first tiles of some cases, by their numbers, and none of the others."""
    return [np.arange(count)[: most_tiles.get(case, 0)] for case, count in enumerate(tiles.counts)]


def _batch_tiles(params: Parameters) -> int:
    return max(1, SCORED_PX // params.train_weak.network.tile_px**2)


def _annotated(name: str, params: Parameters) -> list[AnnotatedSlide]:
    inputs = inputs_folder(params.inputs.source)
    return list(annotated_slides(split_rows(name), inputs, params.classes))


def _usable(name: str, params: Parameters) -> dict[str, TiledSlide]:
    """The decoded slides with tissue in one of the split's tables, by ID."""
    stored = stored_slides(split_rows(name), params)
    if usable := {key: slide for key, slide in stored.items() if not slide.unusable}:
        return usable
    raise LungtmbError(
        "None of its slides that were decoded is usable. Run `dvc repro tiles`, and plan again."
    )


def _cases_with_tiles(params: Parameters) -> tuple[list[LabelledCase], float]:
    """Each decoded slide as a case of either class, and WS-S1's tiles for a patch of tissue."""
    settings, tiled = params.train_weak, evenly(list(_usable("slides", params).values()), 64)
    tiles = sum(len(tile_corners(slide, settings.network)) for slide in tiled)
    learnable = [slide for slide in tiled if WsS1.can_learn_from([slide], settings)]
    if not learnable:
        raise LungtmbError(
            "None of the slides that were decoded has a whole tile of tissue. Lower "
            "train_weak.network.tile_px, or run `dvc repro tiles` and plan again."
        )
    cases = [LabelledCase([slide], label, 0) for slide in learnable for label in (False, True)]
    return cases, tiles / sum(slide.tissue_patches for slide in tiled)
