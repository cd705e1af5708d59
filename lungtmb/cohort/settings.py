"""The clinical values that models use, and the settings for inputs, thresholds and splits."""

import re
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from lungtmb.settings import InputName, Name, Seed, Settings, ShareBelowOne

CLINICAL = ["age", "sex", "stage", "smoking"]
# The first level of each is the reference.
LEVELS = {
    "sex": ["female", "male"],
    "smoking": ["never", "current", "former_over_15y", "former_within_15y", "former"],
}

DECLARED_MARK = "."  # joins a declared block's name to a column's
LEVEL_MARK = " == "  # joins a declared feature's name to one of its levels
GAP = "unknown"  # stands as the level of a case without a value; no table's level is spelt so

EMBEDDINGS = "embeddings"  # the name of the encoder whose files are in `inputs.embeddings`
Folders = Mapping[str, str]  # of imported embeddings, by the name of their encoder


class FeatureTable(Settings):
    """A table of the user's, and which of its columns are further inputs to stage two."""

    file: InputName
    columns: list[str] = Field(min_length=1)
    categories: list[str] = Field(default_factory=list)  # those whose numbers are only codes

    @model_validator(mode="after")
    def _names_each_column_once(self) -> Self:
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("columns names one twice")
        if any(LEVEL_MARK in column for column in self.columns):
            raise ValueError(f"a column's name cannot hold {LEVEL_MARK!r}; rename it")
        if others := [name for name in self.categories if name not in self.columns]:
            raise ValueError(f"categories: {others[0]} is not among the columns")
        return self


def _one_as_a_list(names: object) -> object:
    return [names] if isinstance(names, str) else names


class InputSettings(Settings):
    """The `inputs` section of `params.yaml`: names inside the inputs folder."""

    source: str = Field(pattern=r"^[A-Za-z][\w-]*$")
    tables: Annotated[list[InputName], BeforeValidator(_one_as_a_list)]
    manifest: InputName | None
    slides: InputName | None
    slide_list: InputName | None
    annotations: InputName | None
    features: dict[Name, FeatureTable]
    embeddings: InputName | None = None

    @model_validator(mode="after")
    def _is_a_study(self) -> Self:
        has_slides = self.slides or self.slide_list
        if self.annotations and not has_slides:
            raise ValueError("annotations must be null when there are no slides")
        if not has_slides and not self.tables:
            raise ValueError("name at least one table, or slides")
        if self.embeddings and not self.tables:
            raise ValueError("embeddings need a table with something to predict")
        return self

    def embedding_folders(self, imported: Folders | None) -> Folders:
        """Every folder of embeddings: `inputs.embeddings`, and those `imported` by `encoders`."""
        return {**({EMBEDDINGS: self.embeddings} if self.embeddings else {}), **(imported or {})}


def _burden_or_percentile(value: object) -> object:
    is_burden = isinstance(value, int | float) and not isinstance(value, bool) and value > 0
    if not is_burden and not re.fullmatch(r"p[1-9]\d?(\.\d+)?", str(value)):
        raise ValueError("expected a burden above 0, or a percentile from p1 to p99, such as p70")
    return value


Threshold = Annotated[float | str, BeforeValidator(_burden_or_percentile)]


class Thresholds(Settings):
    """The burdens at or above which a case is TMB-high.

    Each is a number in the unit of the tables, or a percentile of the development cases, as `p70`.
    """

    primary: Threshold
    secondary: Threshold


class SplitSettings(Settings):
    """The `split` section of `params.yaml`: what is held out, and the numbers of folds."""

    seed: Seed
    held_out_share: ShareBelowOne
    held_out_site_share: ShareBelowOne
    held_out_sites: list[str] | None
    site_groups: dict[str, list[str]]
    calibration_share: float = Field(ge=0, le=0.5)
    weak_folds: int = Field(ge=2)
    stage_two_folds: int = Field(ge=3)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.held_out_site_share > self.held_out_share:
            raise ValueError("held_out_site_share is part of held_out_share, and cannot exceed it")
        members = [site for group in self.site_groups.values() for site in group]
        if len(set(members)) < len(members):
            raise ValueError("site_groups names a site twice")
        return self
