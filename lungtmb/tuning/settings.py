"""Settings of the hyperparameter search and of the data titration."""

from typing import Annotated, TypeVar

from pydantic import Field

from lungtmb.errors import InputError
from lungtmb.pipeline.params import PARAMS_FILE, assign, lookup, parse
from lungtmb.settings import Settings

Section = TypeVar("Section", bound=Settings)
Changes = dict[str, int | float]  # by dotted key

UNCHANGED = "as set"


class SearchSettings(Settings):
    """`search` in `params.yaml`."""

    folds: int = Field(ge=2)
    histology: list[Changes]
    weak: list[Changes]


class TitrationSettings(Settings):
    """`titration` in `params.yaml`."""

    shares: list[Annotated[float, Field(gt=0, le=1)]]


def candidates(base: Section, changes: list[Changes], place: str) -> dict[str, Section]:
    """The settings to compare, by a description of each: `base` first, and none if no changes."""
    found = {UNCHANGED: base} if changes else {}
    for number, change in enumerate(changes):
        values = base.model_dump()
        for dotted_key, value in change.items():
            if lookup(values, dotted_key) is None:
                raise InputError(f"{PARAMS_FILE}: {place}.{number}.{dotted_key}: unknown key")
            assign(values, dotted_key, value)
        description = ", ".join(f"{key}: {value}" for key, value in change.items()) or UNCHANGED
        found[description] = parse(type(base), values, place, str(number))
    return found
