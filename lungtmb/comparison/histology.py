"""Compares LungCNN-Histo in two revisions, class by class. Cases are the unit, not cells."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from lungtmb.comparison.cells import Arrays, Cells, paired, require_probe_spread, saved_cells
from lungtmb.comparison.result import Note
from lungtmb.comparison.revision import Revision, UnavailableError
from lungtmb.comparison.verdicts import Findings, Measured, measure, sameness
from lungtmb.evaluation.histology import CALIBRATION
from lungtmb.stats.differences import Variance, variance_among_members
from lungtmb.stats.paired import PairedAucs
from lungtmb.stats.roc import auc_over_slides, cells_by_slide, mean_auc

Retrained = tuple[Revision, Revision] | None  # both sides, if their networks differ


def compare_histology(a: Revision, b: Revision, retrained: bool, test: bool) -> Findings:
    sets, found = [], Findings()
    for revision in (a, b):
        skipped = f"Histology is not compared: {revision.side}"
        try:
            sets.append(saved_cells(revision, test))
        except UnavailableError:
            return Findings(notes=[Note(f"{skipped} has its cells in no cache or remote here.")])
        if not sets[-1]:
            slides = "test slides" if test else CALIBRATION
            return Findings(notes=[Note(f"{skipped} saved no cells of {slides} to pair.")])
    if unpaired := sorted(sets[0].keys() ^ sets[1].keys()):
        found.warnings.append(Note("Slides differ: only one side has the test sources", unpaired))
    for source in sorted(sets[0].keys() & sets[1].keys()):
        cells = sets[0][source], sets[1][source]
        found += _compare_source(source, *cells, (a, b) if retrained else None)
    return found


def _compare_source(source: str, a: Arrays, b: Arrays, retrained: Retrained) -> Findings:
    before, after, relabelled = paired(a, b)
    found, shared = Findings(), len(before.rows) + relabelled
    only_a, only_b = (len(side["labels"]) - shared for side in (a, b))
    if only_a or only_b or relabelled:
        text = (
            f"Annotated cells differ: {only_a} only in A, {only_b} only in B and {relabelled} "
            f"with another label are left out. {len(before.rows)} are compared in"
        )
        found.warnings.append(Note(text, [source]))
    if unpaired := sorted(set(before.classes) ^ set(after.classes)):
        found.notes.append(Note("Not compared, as only one side learnt them:", unpaired))
    if len(before.rows):
        found.measured += _classes_and_mean(f"Histology on {source}", before, after, retrained)
    return found


def _classes_and_mean(section: str, a: Cells, b: Cells, retrained: Retrained) -> Iterator[Measured]:
    cases = cells_by_slide(a.cases, a.rows)
    names = [name for name in a.classes if name in b.classes]
    replica_aucs = cache(lambda name: (a.replica_aucs(name), b.replica_aucs(name)))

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
