"""Times the statistics on simulated data the size of the paper's histology test set."""

import json
import resource
import sys
import time
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

from lungtmb import stats

CELLS, CLASSES, SLIDES, CASES, DRAWS = 3_100_000, 9, 40, 440, 1000
TUMOUR_CLASSES = 6


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return round(time.perf_counter() - start, 3)


def draw_cells(rng):
    labels = rng.integers(CLASSES, size=CELLS, dtype=np.int8)
    scores = rng.standard_normal((CELLS, CLASSES), dtype=np.float32)
    scores[np.arange(CELLS), labels] += 2
    guesses = rng.integers(CLASSES, size=(CELLS, 3), dtype=np.int8)
    ratings = np.where(rng.random(guesses.shape) < 0.8, labels[:, None], guesses)
    return labels, scores, ratings, np.sort(rng.integers(SLIDES, size=CELLS))


def four_kappas(ratings, slides):
    tumour = ratings < TUMOUR_CLASSES
    stats.fleiss_kappa(ratings, slides, DRAWS)
    stats.fleiss_kappa(tumour.astype(np.int8), slides, DRAWS)
    for cells in (tumour.all(axis=1), ~tumour.any(axis=1)):
        stats.fleiss_kappa(ratings[cells], slides[cells], DRAWS)


def loop_seconds(rng, labels, scores, slides):
    """Three draws of one class with scikit-learn, scaled to every draw of every class."""
    by_slide = [np.flatnonzero(slides == slide) for slide in range(SLIDES)]
    draws = (np.concatenate([by_slide[i] for i in row]) for row in rng.choice(SLIDES, (3, SLIDES)))
    times = [seconds(roc_auc_score, labels[cells] == 0, scores[cells, 0]) for cells in draws]
    return round(min(times) * DRAWS * CLASSES)


def case_seconds(rng):
    labels = rng.random(CASES) < 0.3
    scores, baseline = (rng.random((2, CASES)) + 0.3 * labels) / 1.3
    works = {
        "auc": stats.auc,
        "auc_permutation_p": stats.auc_permutation_p,
        "paired_auc_test": partial(stats.paired_auc_test, baseline_scores=baseline),
        "average_precision": stats.average_precision,
        "brier_score": stats.brier_score,
    }
    return {name: seconds(work, labels, scores) for name, work in works.items()}


def peak_gigabytes():
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9, 2)


def main():
    rng = np.random.default_rng(0)
    labels, scores, ratings, slides = draw_cells(rng)
    figures = {
        "aucs_s": seconds(stats.one_vs_rest_aucs, labels, scores, slides, DRAWS),
        "four_kappas_s": seconds(four_kappas, ratings, slides),
        "peak_gb": peak_gigabytes(),
        "roc_auc_score_loop_s": loop_seconds(rng, labels, scores, slides),
    }
    figures["speed_up"] = round(figures["roc_auc_score_loop_s"] / figures["aucs_s"])
    print(json.dumps(figures | {f"{CASES}_cases_s": case_seconds(rng)}, indent=2))


if __name__ == "__main__":
    main()
