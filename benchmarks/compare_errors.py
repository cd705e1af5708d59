"""How often `lungtmb compare` calls a change of seed a gain, and how often it finds a real one.

Scores are simulated. A table has five independent rows, the worst case for Holm's adjustment.

    python benchmarks/compare_errors.py [TABLES]
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtr

from lungtmb.stats.differences import PairedAucs, satterthwaite, variance_among_members
from lungtmb.stats.estimate import ALPHA
from lungtmb.stats.roc import auc_over_cases, auc_over_slides, patches_by_slide
from lungtmb.stats.significance import holm

ROWS = 5
AUC, GAINS = 0.7, (0.1, 0.25)
LUCK = 0.2  # the spread of a network's skill, which makes that of its AUC about 0.05
OWN_SHARE = 0.2  # of a network's error variance; the rest is common to its revision
CASES = np.arange(140) < 42
# Eight calibration cases of 40 cells. The class fills half of five of them.
CASE_OF_CELL = np.arange(8).repeat(40)
CELLS = (CASE_OF_CELL < 5) & (np.arange(320) % 2 == 0)
CELLS_BY_CASE = patches_by_slide(CASE_OF_CELL, CELLS)


def errors(rng, design, count):
    if design != "cells":
        return rng.normal(size=(count, len(CASES)))
    by_case_and_class = rng.normal(size=(count, 16))[:, 2 * CASE_OF_CELL + CELLS]
    return 0.5 * by_case_and_class + 0.75**0.5 * rng.normal(size=(count, len(CELLS)))


def simulate(rng, design, members, gain, luck=LUCK):
    """One row. A real change also renews half the variance of the common error."""
    labels = CELLS if design == "cells" else CASES
    common, renewed = errors(rng, design, 2)
    sides = []
    for auc, shared in (
        (AUC, common),
        (AUC + gain, (common + renewed) / 2**0.5 if gain else common),
    ):
        skills = 2**0.5 * ndtri(auc) + luck * rng.normal(size=(members, 1))
        noise = (1 - OWN_SHARE) ** 0.5 * shared + OWN_SHARE**0.5 * errors(rng, design, members)
        sides.append(skills * (labels - 0.5) + noise)
    if design == "folds":
        folds = np.arange(len(labels)) % members
        aucs = PairedAucs(*(auc_over_cases(labels, np.choose(folds, side)) for side in sides))
        return aucs.difference(aucs.variance_among_folds(folds))
    if design == "cells":
        aucs = PairedAucs(*(auc_over_slides(labels, s.mean(axis=0), CELLS_BY_CASE) for s in sides))
    else:
        aucs = PairedAucs(*(auc_over_cases(labels, side.mean(axis=0)) for side in sides))
    if not luck:
        return aucs.difference()
    alone = ([auc_over_cases(labels, scores).value() for scores in side] for side in sides)
    return aucs.difference(*variance_among_members(*alone))


def without_allowance(row):
    return replace(row, training=()).p


def plain_satterthwaite(row):
    return 2 * stdtr(satterthwaite([row.sampling, *row.training]), -abs(row.value) / row.error)


def shipped(row):
    return row.p


def gains(tables, method):
    """Tables by rows: which are called better."""
    significant = np.array([holm(map(method, rows)) for rows in tables]) <= ALPHA
    return significant & np.array([[row.value > 0 for row in rows] for rows in tables])


def report(rng, count, design, members, luck):
    null = [[simulate(rng, design, members, 0, luck) for _ in range(ROWS)] for _ in range(count)]
    methods = (shipped, without_allowance, plain_satterthwaite)
    shares = [gains(null, method).any(axis=1).mean() for method in methods]
    for gain in GAINS:
        changed = [[simulate(rng, design, members, gain, luck), *rows[1:]] for rows in null]
        shares.append(gains(changed, shipped)[:, 0].mean())
    cells = [design, members if luck else "not retrained", *(f"{100 * s:.1f}" for s in shares)]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(count):
    print("| Design | Members | False gain | No allowance | Plain Satterthwaite |", end="")
    print("".join(f" Finds +{gain} |" for gain in GAINS))
    rng = np.random.default_rng(0)
    for design in ("replicas", "folds", "cells"):
        if design != "folds":
            report(rng, count, design, 1, luck=0)
        for members in (2, 3, 5, 10):
            report(rng, count, design, members, LUCK)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
