"""What a comparison finds: AUCs, their differences and verdicts. It names no case or slide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from lungtmb.comparison.staleness import Change
from lungtmb.stats.arrays import Numbers
from lungtmb.stats.differences import Difference, PairedAucs, Variance
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.significance import holm, holm_level

NOISE_NOT_SAVED = "training noise was not saved"  # a reason for "cannot tell"
ROUNDING = 1e-6  # relative; another processor's last digits are no change


class Verdict(StrEnum):
    """What a row says of B against A."""

    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "no clear change"
    TRAINING_NOISE = "within training noise"
    IDENTICAL = "identical"
    SAME_RANKING = "same ranking"
    UNKNOWN = "cannot tell"


@dataclass(frozen=True)
class Note:
    """A sentence for the reader."""

    text: str  # ours, and safe as Markdown
    names: list[str] = field(default_factory=list)  # the user's, listed after it


@dataclass(frozen=True)
class Row:
    """One AUC in both revisions, with its difference and verdict."""

    section: str
    name: str
    cases: int
    auc_a: float | None
    auc_b: float | None
    difference: Estimate  # B less A; its `reason` goes with the verdict "cannot tell"
    verdict: Verdict
    p: float | None = None
    p_holm: float | None = None
    allows_for_training: bool = False


@dataclass(frozen=True)
class Side:
    """One of the two revisions, as the reader sees it."""

    name: str
    commit: str | None  # None for the workspace
    synthetic: bool
    stale: bool  # changed after its results were made


@dataclass(frozen=True)
class Comparison:
    """All that `lungtmb compare` shows."""

    a: Side
    b: Side
    test: bool
    warnings: list[Note]  # to be read before anything else
    parameters: list[Change]
    retrained: list[str]
    rows: list[Row]
    confidence: float  # of every interval
    notes: list[Note]  # what could not be compared

    @property
    def regressed(self) -> bool:
        """Whether B is clearly worse in any row."""
        return any(row.verdict == Verdict.WORSE for row in self.rows)


class UnmeasuredError(Exception):
    """The noise of a difference cannot be measured. The message is the reason."""


@dataclass(frozen=True)
class Measured:
    """A row whose verdict may still depend on how many other rows are tested."""

    row: Row
    difference: Difference | None = None  # None if the row has its verdict without a test


@dataclass
class Findings:
    """The rows, warnings and notes from one part of a comparison. They can be added."""

    measured: list[Measured] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def __add__(self, other: "Findings") -> "Findings":
        notes = self.notes + [note for note in other.notes if note not in self.notes]
        return Findings(self.measured + other.measured, self.warnings + other.warnings, notes)


def sameness(before: Numbers, after: Numbers) -> Verdict | None:
    """The verdict if two sets of scores are equal or rank alike, and otherwise None."""
    if np.allclose(before, after, rtol=ROUNDING, atol=0):
        return Verdict.IDENTICAL
    ranks_a, ranks_b = (np.unique(scores, return_inverse=True)[1] for scores in (before, after))
    return Verdict.SAME_RANKING if np.array_equal(ranks_a, ranks_b) else None


def measure(
    section: str,
    name: str,
    aucs: PairedAucs,
    same: Verdict | None,
    training_noise: Callable[[], list[Variance]],
) -> Measured:
    """The row for a pair of AUCs, with their difference if it can be tested.

    `same` is from `sameness`. `training_noise` gives the variances that retraining adds, or raises
    `UnmeasuredError`.
    """
    row = Row(section, name, aucs.before.units, None, None, Estimate(None), Verdict.UNKNOWN)
    if aucs.before.support:
        a, b = aucs.before.value(), aucs.after.value()
        row = replace(row, auc_a=a, auc_b=b, difference=Estimate(b - a))
    if same and row.cases:
        return Measured(replace(row, verdict=same))
    try:
        if aucs.before.support < 2:
            raise UnmeasuredError("too few cases")
        training = training_noise()
        if any(np.isnan(part.value) for part in training):
            raise UnmeasuredError("too few cases")
    except UnmeasuredError as reason:
        return Measured(replace(row, difference=replace(row.difference, reason=str(reason))))
    return Measured(replace(row, allows_for_training=bool(training)), aucs.difference(*training))


def judge(measured: Sequence[Measured]) -> tuple[list[Row], float]:
    """The rows, and the confidence at which their intervals agree with their verdicts."""
    tested = {i: each.difference for i, each in enumerate(measured) if each.difference}
    p_values = [difference.p for difference in tested.values()]
    level, rows = holm_level(p_values), [each.row for each in measured]
    for (i, difference), p, p_holm in zip(tested.items(), p_values, holm(p_values), strict=True):
        interval, verdict = difference.interval(level), _verdict(difference, level)
        rows[i] = replace(rows[i], difference=interval, verdict=verdict, p=p, p_holm=p_holm)
    return rows, 1 - level


def _verdict(difference: Difference, level: float) -> Verdict:
    if difference.p <= level:
        return Verdict.BETTER if difference.value > 0 else Verdict.WORSE
    clear_but_for_training = replace(difference, training=()).p <= level
    return Verdict.TRAINING_NOISE if clear_but_for_training else Verdict.UNCLEAR
