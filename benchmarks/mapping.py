"""Slide file to finished map with the paper's network, beside stock Inception V3 run once a patch.

TISSUE_DIR holds WSSS4LUAD fields, from which the slide is generated. Weights are random, which
does not change the time. On a GPU, pass `--tissue-mm2 200 --replicas 10`. Prints JSON.
"""

import argparse
import json
import math
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from lungtmb.learning.startup import start_tensorflow

start_tensorflow()

import keras
import tensorflow as tf
from slides import write_slide
from studies import profile_parameters

from lungtmb.learning.runtime import configure, inference_precision
from lungtmb.learning.saved import folded
from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.models.histology.network import build_network, window_px
from lungtmb.slides.reading.reader import SlideFile
from lungtmb.slides.settings import PATCH_MM2
from lungtmb.slides.tiles import tile_slide

MPP, STOCK_PX = 0.25, 512


def seconds(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def pass_seconds(network: keras.Model, shape: tuple[int, int, int], repeats: int) -> float:
    compiled, images = tf.function(network, autograph=False), tf.fill([*shape, 3], 128.0)
    return min(seconds(lambda: compiled(images).numpy()) for _ in range(1 + repeats))


def stock_patches_per_s(policy: str, batch: int) -> float:
    usual = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    stock = keras.applications.InceptionV3(
        weights=None, input_shape=(STOCK_PX, STOCK_PX, 3), classes=9
    )
    keras.config.set_dtype_policy(usual)
    return batch / pass_seconds(stock, (batch, STOCK_PX, STOCK_PX), repeats=2)


def measure(given: argparse.Namespace, scratch: Path) -> dict[str, object]:
    paper, device = profile_parameters("paper"), configure()
    network, block = (
        paper.train_histology.network,
        given.block_cells or paper.map_slides.block_cells,
    )
    side_px = round(1000 * math.sqrt(given.tissue_mm2 / given.tissue_share) / MPP)
    path = write_slide(
        scratch / "slide.svs", given.tissue_dir, side_px, side_px, MPP, "jpeg", given.tissue_share
    )
    with inference_precision():
        replicas = [build_network(network, 9) for _ in range(given.replicas)]
    model = Ensemble(replicas, paper.classes.names, network)
    file = SlideFile(path, "generated", MPP)
    decode_s = seconds(lambda: tile_slide(file, paper.tiles))
    slide = tile_slide(file, paper.tiles)
    map_s = seconds(lambda: model.map_slide(slide, block))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    halves = (2, window_px(block // 2, network.context_px), window_px(block, network.context_px))
    model_only = block**2 / pass_seconds(folded(replicas[0]), halves, repeats=1)
    batch = 64 if device == "GPU" else 4
    policies = ["float32", "mixed_bfloat16", *(["mixed_float16"] if device == "GPU" else [])]
    stock = {policy: stock_patches_per_s(policy, batch) for policy in policies}
    ours = given.replicas * slide.tissue_patches / (decode_s + map_s)
    return {
        "device": device,
        "precision": replicas[0].dtype_policy.name,
        "tissue_mm2": slide.tissue_patches * PATCH_MM2,
        "decode_s": decode_s,
        "map_s": map_s,
        "peak_gb": peak_gb,
        "cells_per_s_per_replica": {"file_to_map": ours, "model_only": model_only, "stock": stock},
        "times_stock": ours / max(stock.values()),
        "share_of_model_only": ours / model_only,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tissue_dir", type=Path)
    parser.add_argument("--tissue-mm2", type=float, default=30)
    parser.add_argument("--tissue-share", type=float, default=0.5, help="of the slide")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--block-cells", type=int, help="instead of the profile's")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LUNGTMB_WORK"] = scratch
        print(json.dumps(measure(parser.parse_args(), Path(scratch))))
