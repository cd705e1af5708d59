"""A revision's scored cells, and their pairing with another's."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.comparison.revision import Revision, UnavailableError
from lungtmb.comparison.verdicts import UnmeasuredError
from lungtmb.evaluation.histology import CALIBRATION
from lungtmb.models.histology.settings import PROBE_FILE, PROBE_SHARES_FILE
from lungtmb.stats.arrays import Bools, Integers, Numbers
from lungtmb.stats.roc import auc_over_cases

POSITION_BITS = 40
PROBE_PARAMETER = "train_histology.network.probe.windows"

Arrays = dict[str, Any]


def saved_cells(revision: Revision, test: bool) -> dict[str, Arrays]:
    """The calibration slides, or each test source. Cells that lack positions cannot be paired."""
    stage = "map_slides" if test else "calibrate"
    sets = {}
    for file in map(PurePosixPath, revision.files(stage)):
        if file.match("test_cells/*.npz" if test else "cells.npz"):
            with np.load(revision.open(stage, str(file))) as arrays:
                if "positions" in arrays:
                    sets[file.stem if test else CALIBRATION] = dict(arrays)
    return sets


def require_probe_spread(a: Revision, b: Revision) -> None:
    """Raises `UnmeasuredError` if the probes differ and one lacks the shares that show its luck."""
    try:
        sides = [side.files("train_histology") for side in (a, b)]
        differ = sides[0].get(PROBE_FILE) != sides[1].get(PROBE_FILE)
        hidden = differ and any(PROBE_FILE in s and PROBE_SHARES_FILE not in s for s in sides)
    except UnavailableError:
        hidden = any(PROBE_PARAMETER in side.parameters for side in (a, b))
    if hidden:
        raise UnmeasuredError("no spread saved")


@dataclass(frozen=True)
class Cells:
    """Some `rows` of a file of scored cells."""

    saved: Arrays
    rows: Integers

    @property
    def classes(self) -> list[str]:
        return list(self.saved["classes"].tolist())

    @property
    def cases(self) -> Integers:
        return np.asarray(self.saved["groups"][self.rows])

    def are(self, name: str) -> Bools:
        return np.asarray((self.saved["names"] == name)[self.saved["labels"][self.rows]])

    def scores(self, name: str) -> Numbers:
        return np.asarray(self.saved["probabilities"][self.rows, self.classes.index(name)])

    def replica_aucs(self, name: str) -> list[float]:
        """On those of the rows for which each replica's own scores were kept."""
        sampled, by_replica = self.saved["sampled"], self.saved["replica_probabilities"]
        if by_replica.shape[1] < 2:
            raise UnmeasuredError("one replica")
        kept = np.isin(sampled, self.rows)
        positive = Cells(self.saved, sampled[kept]).are(name)
        scores = by_replica[kept, :, self.classes.index(name)]
        return [auc_over_cases(positive, replica).value() for replica in scores.T]


def paired(a: Arrays, b: Arrays) -> tuple[Cells, Cells, int]:
    """The cells that both sides have and label alike, and how many they label differently."""
    slides = pd.Index(np.union1d(a["slides"], b["slides"]))
    place_a, place_b = (
        (slides.get_indexer(side["slides"])[side["slide_of_cell"]] << POSITION_BITS)
        + side["positions"].astype(np.int64)
        for side in (a, b)
    )
    _, in_a, in_b = np.intersect1d(place_a, place_b, assume_unique=True, return_indices=True)
    alike = a["labels"][in_a] == pd.Index(a["names"]).get_indexer(b["names"])[b["labels"][in_b]]
    return Cells(a, in_a[alike]), Cells(b, in_b[alike]), int(np.count_nonzero(~alike))
