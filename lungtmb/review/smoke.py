"""The parameters of a pull request's two smoke runs, and which of its changes they cannot test."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from lungtmb.comparison.parameters import changes
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.pipeline.params import assign, lookup
from lungtmb.study.profiles import synthetic_inputs

Params = dict[str, Any]

TURNED_OFF: Params = {
    **{key: [] for key in ("search.histology", "search.weak", "titration.shares")},
    # Starting weights fit only the full width.
    **dict.fromkeys(("train_histology.network.pretrained", "train_weak.network.pretrained")),
    "train_histology.network.probe": None,
}
FREE_KEYS = ("learning_rate", "patience_rounds", "draws")  # any value costs about the same
LARGEST_SIZE = 2  # times the profile's


@dataclass(frozen=True)
class Side:
    params: Params
    profile: Params  # by dotted key


def smoke_params(base: Side, head: Side) -> tuple[Params, Params]:
    """The profile sets every size, except those that the change touches and a runner can afford."""
    kept = {
        key
        for key in changed_keys(base.params, head.params)
        if all(_affordable(key, side) for side in (base, head))
    }
    real = any(lookup(side.params, "inputs.source") != SYNTHETIC for side in (base, head))

    def reduced(side: Side) -> Params:
        sizes = {key: value for key, value in side.profile.items() if key not in kept}
        cohort = _synthetic_cohort(side.params) if real else {}
        off = {key: value for key, value in TURNED_OFF.items() if lookup(side.params, key)}
        return _with(side.params, cohort | sizes | off)

    return reduced(base), reduced(head)


def changed_keys(before: Params, after: Params) -> list[str]:
    return [change.key for change in changes(before, after)]


def _affordable(key: str, side: Side) -> bool:
    value, usual = lookup(side.params, key), side.profile.get(key)
    if not isinstance(value, int | float) or not isinstance(usual, int | float):
        return False
    return key.endswith(FREE_KEYS) or value <= LARGEST_SIZE * usual


def _synthetic_cohort(params: Params) -> Params:
    """It has only the kinds of input that the study has, and none of the declared features."""
    inputs = synthetic_inputs(params)
    inputs.pop("tables.zero_is_unknown", None)  # the base's code may not take today's default
    if not lookup(params, "inputs.annotations"):
        inputs["inputs.annotations"] = None
    if not lookup(params, "inputs.slides") and not lookup(params, "inputs.slide_list"):
        inputs |= {"inputs.slides": None, "inputs.slide_list": None}
    return inputs


def _with(params: Params, values: Params) -> Params:
    """Unchecked: a revision's own `check` stage knows its keys, and this code may not."""
    params = deepcopy(params)
    for dotted_key, value in deepcopy(values).items():
        assign(params, dotted_key, value)
    return params
