"""Times the statistics on simulated data the size of the paper's histology test set."""

import json
import resource
import sys
import time

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from lungtmb import stats
from lungtmb.cohort.settings import CLINICAL, LEVELS
from lungtmb.cohort.target import settled_targets
from lungtmb.evaluation.analyses import analyse
from lungtmb.evaluation.tmb import tmb_metrics
from lungtmb.pipeline.params import parse, read_yaml
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.study.parameters import Parameters
from lungtmb.tmb.training import fit_at_thresholds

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


def draw_cases(rng, fractions):
    number, logits = np.arange(CASES), rng.normal(size=(CASES, 1)) + rng.normal(size=(CASES, 5)) / 3
    cases = pd.DataFrame(rng.dirichlet(np.ones(CLASSES), CASES), columns=fractions).assign(
        **{name: rng.choice(levels, CASES) for name, levels in LEVELS.items()},
        **{f"ws_s1_fold_{fold}": column for fold, column in enumerate(logits.T)},
        case_id=number,
        site=rng.integers(20, size=CASES),
        age=rng.normal(65, 10, CASES),
        stage=rng.integers(1, 5, CASES),
        tmb_train=number < 264,
        tmb_test=number >= 264,
        unseen_sites=number >= 356,
        stage_two_fold=number % 10,
        unscored=None,
    )
    risk = 3 * cases.fraction_solid + logits[:, 0] / 3 + rng.normal(size=CASES) / 2
    return cases.assign(ws_s1=logits[:, 0], burden=150 * np.exp(risk))


def stage_two(rng):
    """Seven models at both thresholds, with selection, and all their metrics and analyses."""
    params = parse(Parameters, read_yaml(CODE_ROOT / "params.yaml"))
    fractions = [f"fraction_{name}" for name in params.classes.names]
    cases = draw_cases(rng, fractions)
    blocks = {"clinical": CLINICAL, "patterns": fractions, "ws_s1": ["ws_s1"]}
    targets = settled_targets(None, params.thresholds, cases[cases.tmb_train])
    fitted, predictions = fit_at_thresholds(cases, blocks, targets, params.stage_two)
    statistics = stats.StatisticsSettings(seed=0, draws=DRAWS)
    tmb_metrics(predictions, fitted, statistics)
    analyse(cases, predictions, fitted, params.classes.tumor, params.analyze_tmb, statistics)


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
    print(json.dumps(figures | {"stage_two_s": seconds(stage_two, rng)}, indent=2))


if __name__ == "__main__":
    main()
