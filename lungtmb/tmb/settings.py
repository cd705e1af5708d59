"""Settings of stage two, and the limits below which a case gets no image-based score."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from lungtmb.settings import Name, Settings

CLINICAL_BLOCK, PATTERNS_BLOCK, WEAK_BLOCK = BUILT_IN_BLOCKS = ("clinical", "patterns", "ws_s1")
SELECTED_MODEL = "selected"


class FeatureSettings(Settings):
    min_tissue_mm2: NonNegativeFloat
    min_tumor_mm2: NonNegativeFloat


class StageTwoSettings(Settings):
    inverse_penalties: list[PositiveFloat] = Field(min_length=1)
    models: dict[Name, Annotated[list[Name], Field(min_length=1)]] = Field(min_length=1)
    select_features: bool
