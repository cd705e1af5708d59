"""A study's plan, as `lungtmb plan --json` prints it."""

from dataclasses import dataclass, field
from typing import Literal

# A trial or rehearsal on this machine; the stage's last run; or a short stage's usual cost.
Basis = Literal["measured", "last run", "assumed"]


@dataclass
class StagePlan:
    """The estimate for a stage that is still to do. It has no figures if none could be made."""

    basis: Basis | None = None
    seconds: float | None = None  # if every network runs all its rounds
    least_seconds: float | None = None  # if WS-S1 stops as early as it can
    cpu_seconds: float | None = None
    peak_gb: float | None = None
    gpu_gb: float | None = None
    note: str | None = None


@dataclass
class Plan:
    """What a run of a study will do and take. Sizes are in gigabytes of 10^9 bytes."""

    problems: list[str] = field(default_factory=list)  # why it will stop or not fit
    device: str | None = None  # None if no network is to be run
    # By name, why a model will not run, or None if it will.
    image_models: dict[str, str | None] = field(default_factory=dict)
    regressions: dict[str, str | None] = field(default_factory=dict)
    slides: dict[str, float] = field(default_factory=dict)
    stages: dict[str, StagePlan] = field(default_factory=dict)
    up_to_date: list[str] = field(default_factory=list)
    rates: dict[str, float] = field(default_factory=dict)  # from the trials, by stage and unit
    memory_gb: float = 0
    disk_needed_gb: dict[str, float] = field(default_factory=dict)
    disk_free_gb: float = 0
