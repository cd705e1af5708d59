"""Parameters by dotted key, and the differences between two sets of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lungtmb.pipeline.params import flattened

ABSENT = "(absent)"


@dataclass(frozen=True)
class Change:
    key: str
    a: Any
    b: Any


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Change]:
    a, b = flattened(before), flattened(after)
    pairs = (Change(key, a.get(key, ABSENT), b.get(key, ABSENT)) for key in a | b)
    return [pair for pair in pairs if pair.a != pair.b]


def recorded_parameters(stages: Iterable[Any]) -> dict[str, Any]:
    """As `dvc.lock` has them. If these DVC stages ran with different values, the last counts."""
    values = (dependency.hash_info.value or {} for stage in stages for dependency in stage.params)
    return {key: value for each in values for key, value in flattened(each).items()}
