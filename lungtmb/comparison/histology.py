"""Compares LungCNN-Histo in two revisions, class by class. Cases are the unit, not patches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.comparison.result import (
    NOISE_NOT_SAVED,
    Findings,
    Measured,
    Note,
    UnmeasuredError,
    measure,
    sameness,
)
from lungtmb.comparison.revision import Revision, UnavailableError
from lungtmb.evaluation.histology import CALIBRATION
from lungtmb.models.histology.settings import PROBE_FILE, PROBE_SHARES_FILE
from lungtmb.stats.arrays import Bools, Integers, Numbers
from lungtmb.stats.differences import PairedAucs, Variance, variance_among_members
from lungtmb.stats.roc import auc_over_cases, auc_over_slides, mean_auc, patches_by_slide

POSITION_BITS = 40
PROBE_PARAMETER = "train_histology.network.probe.windows"
Arrays = dict[str, Any]
Retrained = tuple[Revision, Revision] | None  # both sides, if their networks differ


@dataclass(frozen=True)
class _Patches:
    """Some `rows` of a file of scored patches."""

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
        """Each replica's AUC for a class, on the rows for which its own scores were kept."""
        sampled, by_replica = self.saved["sampled"], self.saved["replica_probabilities"]
        if by_replica.shape[1] < 2:
            raise UnmeasuredError("training noise needs two replicas")
        kept = np.isin(sampled, self.rows)
        positive = _Patches(self.saved, sampled[kept]).are(name)
        scores = by_replica[kept, :, self.classes.index(name)]
        return [auc_over_cases(positive, replica).value() for replica in scores.T]


def require_probe_spread(a: Revision, b: Revision) -> None:
    """Raises `UnmeasuredError` if the probes differ and one's training noise was not saved."""
    try:
        sides = [side.files("train_histology") for side in (a, b)]
        differ = sides[0].get(PROBE_FILE) != sides[1].get(PROBE_FILE)
        fitted = compress(sides, (a.trains_histology, b.trains_histology))
        hidden = differ and any(PROBE_FILE in s and PROBE_SHARES_FILE not in s for s in fitted)
    except UnavailableError:
        hidden = any(PROBE_PARAMETER in side.parameters for side in (a, b))
    if hidden:
        raise UnmeasuredError(NOISE_NOT_SAVED)


def compare_histology(a: Revision, b: Revision, retrained: bool, test: bool) -> Findings:
    """Each class's AUC and their mean, on the patches that both revisions scored."""
    sets, found = [], Findings()
    for revision in (a, b):
        skipped = f"Histology is not compared: {revision.side}"
        try:
            sets.append(_saved_patches(revision, test))
        except UnavailableError:
            text = (
                f"{skipped} has its scores of annotated patches neither in DVC's cache nor on a "
                "remote that answers. Run `dvc push` where it was made, or `dvc repro` on it."
            )
            return Findings(notes=[Note(text)])
        if not sets[-1]:
            split = "Histo-Test" if test else "Histo-Calibration"
            text = f"{skipped} did not train LungCNN-Histo, or has no annotated slide in {split}."
            return Findings(notes=[Note(text)])
    if unpaired := sorted(sets[0].keys() ^ sets[1].keys()):
        text = "Slides differ: only one revision has test slides from"
        found.warnings.append(Note(text, unpaired))
    for source in sorted(sets[0].keys() & sets[1].keys()):
        saved = sets[0][source], sets[1][source]
        found += _compare_source(source, *saved, (a, b) if retrained else None)
    return found


def _saved_patches(revision: Revision, test: bool) -> dict[str, Arrays]:
    """The scores of annotated patches: on the calibration slides, or by test source."""
    stage = "map_slides" if test else "calibrate"
    sets = {}
    for file in map(PurePosixPath, revision.files(stage)):
        if file.match("test_cells/*.npz" if test else "cells.npz"):
            with np.load(revision.open(stage, str(file))) as arrays:
                sets[file.stem if test else CALIBRATION] = dict(arrays)
    return sets


def _paired(a: Arrays, b: Arrays) -> tuple[_Patches, _Patches, int]:
    """The patches that both sides have and label alike, and how many they label differently."""
    slides = pd.Index(np.union1d(a["slides"], b["slides"]))
    place_a, place_b = (
        (slides.get_indexer(side["slides"])[side["slide_of_cell"]] << POSITION_BITS)
        + side["positions"].astype(np.int64)
        for side in (a, b)
    )
    _, in_a, in_b = np.intersect1d(place_a, place_b, assume_unique=True, return_indices=True)
    alike = a["labels"][in_a] == pd.Index(a["names"]).get_indexer(b["names"])[b["labels"][in_b]]
    return _Patches(a, in_a[alike]), _Patches(b, in_b[alike]), int(np.count_nonzero(~alike))


def _compare_source(source: str, a: Arrays, b: Arrays, retrained: Retrained) -> Findings:
    before, after, relabelled = _paired(a, b)
    found, shared = Findings(), len(before.rows) + relabelled
    only_a, only_b = (len(side["labels"]) - shared for side in (a, b))
    if only_a or only_b or relabelled:
        text = (
            f"Annotated patches differ: {only_a} only in A, {only_b} only in B and {relabelled} "
            f"with another label are left out. The other {len(before.rows)} are compared, on"
        )
        found.warnings.append(Note(text, [source]))
    if unpaired := sorted(set(before.classes) ^ set(after.classes)):
        text = "These classes are not compared, as only one revision learnt them:"
        found.notes.append(Note(text, unpaired))
    if len(before.rows):
        found.measured += _classes_and_mean(f"Histology on {source}", before, after, retrained)
    return found


def _classes_and_mean(
    section: str, a: _Patches, b: _Patches, retrained: Retrained
) -> Iterator[Measured]:
    cases = patches_by_slide(a.cases, a.rows)
    names = [name for name in a.classes if name in b.classes]
    noisy = [*compress((a, b), (side.trains_histology for side in retrained or ()))]
    replica_aucs = cache(lambda name: [side.replica_aucs(name) for side in noisy])

    def training_noise(averaged: list[str]) -> list[Variance]:
        if not retrained:
            return []
        by_side = zip(*map(replica_aucs, averaged), strict=True)
        require_probe_spread(*retrained)
        return variance_among_members(*(np.mean(by_class, axis=0) for by_class in by_side))

    aucs, same = {}, {name: sameness(a.scores(name), b.scores(name)) for name in names}
    for name in names:
        sides = (auc_over_slides(a.are(name), side.scores(name), cases) for side in (a, b))
        aucs[name] = PairedAucs(*sides)
        yield measure(section, name, aucs[name], same[name], partial(training_noise, [name]))

    # One class that is confined to one case would leave the whole mean without a test.
    testable = [name for name in names if aucs[name].before.support > 1]
    if averaged := testable or [name for name in names if aucs[name].before.support]:
        mean = PairedAucs(
            mean_auc([aucs[name].before for name in averaged]),
            mean_auc([aucs[name].after for name in averaged]),
        )
        alike = {same[name] for name in averaged}
        unchanged = alike.pop() if len(alike) == 1 else None
        title = "mean" if averaged == names else f"mean of {len(averaged)}"
        yield measure(section, title, mean, unchanged, partial(training_noise, averaged))
