"""Attention against the mean, on synthetic bags in which few tiles tell the class.

Both networks have the default settings, but for `attention_units`. Each AUC is of new bags.
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

from bags import write_bag
from sklearn.metrics import roc_auc_score

from lungtmb.learning.pooling import pooled_logits
from lungtmb.models.embeddings.model import (
    EmbeddingFit,
    EmbeddingNetwork,
    EmbeddingSettings,
    EmbeddingsModel,
)
from lungtmb.models.weakly_supervised import LabelledCase
from lungtmb.pipeline.files import file_md5
from lungtmb.slides.embeddings.store import store_embeddings


def generated(
    folder: Path, seeds: range, telling: int, sizes: argparse.Namespace
) -> list[LabelledCase]:
    cases, path = [], folder / "bag.h5"
    for seed in seeds:
        write_bag(path, bool(seed % 2), seed, sizes.tiles, telling, sizes.width)
        cases.append(LabelledCase([store_embeddings(path, file_md5(path))], bool(seed % 2), 0))
    return cases


def auc_of_new_bags(
    training: list[LabelledCase], new: list[LabelledCase], settings: EmbeddingSettings
) -> float:
    model = EmbeddingsModel.trained_on([training], settings)
    logits = [pooled_logits([model.tile_outputs(case.slides[0])])[0] for case in new]
    return float(roc_auc_score([case.label for case in new], logits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=120, help="to train on, and as many to test")
    parser.add_argument("--tiles", type=int, default=500)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--telling", type=int, nargs="+", default=[5, 15, 100])
    parser.add_argument("--seeds", type=int, default=3)
    sizes = parser.parse_args()
    for telling in sizes.telling:
        aucs: dict[str, list[float]] = {"mean": [], "attention": []}
        for seed in range(sizes.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["LUNGTMB_WORK"] = scratch
                seeds = range(2 * sizes.cases * seed, 2 * sizes.cases * (seed + 1))
                cases = generated(Path(scratch), seeds, telling, sizes)
                networks = EmbeddingNetwork(attention_units=0), EmbeddingNetwork()
                for found, network in zip(aucs.values(), networks, strict=True):
                    settings = EmbeddingSettings(network=network, fit=EmbeddingFit(seed=seed))
                    training, new = cases[: sizes.cases], cases[sizes.cases :]
                    found.append(round(auc_of_new_bags(training, new, settings), 3))
        print(f"Synthetic bags, {telling} telling tiles of {sizes.tiles}: AUCs {aucs}", flush=True)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Peak memory {peak_mb:.0f} MB; {time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
