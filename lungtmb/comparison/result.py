"""What a comparison finds. It holds counts and AUCs, and never names a case or a slide."""

from dataclasses import dataclass, field
from enum import StrEnum

from lungtmb.comparison.parameters import Change
from lungtmb.stats.estimate import Estimate


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "no clear change"
    TRAINING_NOISE = "within training noise"
    IDENTICAL = "identical"
    SAME_RANKING = "same ranking"
    UNKNOWN = "cannot tell"


@dataclass(frozen=True)
class Note:
    text: str  # ours, and safe as Markdown
    names: list[str] = field(default_factory=list)  # the user's, listed after it


@dataclass(frozen=True)
class Row:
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
    name: str
    commit: str | None  # None for the workspace
    synthetic: bool
    stale: bool  # changed after its results were made


@dataclass(frozen=True)
class Comparison:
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
        return any(row.verdict == Verdict.WORSE for row in self.rows)
