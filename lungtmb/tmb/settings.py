"""Settings of stage two, and the limits below which a case gets no image-based score."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from lungtmb.settings import Name, Seed, Settings

BUILT_IN_BLOCKS = ("clinical", "patterns", "ws_s1")
CLINICAL_BLOCK, PATTERNS_BLOCK, WEAK_BLOCK = BUILT_IN_BLOCKS
SPATIAL_BLOCK, EMBEDDINGS_BLOCK = "spatial", "embeddings"  # built in only for a study that has them
# Each is one score: the final model's, or for a case that it trained on, that of the case's fold.
FOLD_BLOCKS = (WEAK_BLOCK, EMBEDDINGS_BLOCK)
SELECTED_MODEL = "selected"
EMBEDDINGS_MODELS = {  # which a study gets by naming a folder of embeddings
    "embeddings": [EMBEDDINGS_BLOCK],
    "embeddings_tmb": [EMBEDDINGS_BLOCK, CLINICAL_BLOCK],
}


class SpatialSettings(Settings):
    enabled: bool = False
    near_um: float = Field(default=50, ge=8, le=1000)
    leukocytes: Name | None = "leukocytes"
    necrosis: Name | None = "necrosis"


class FeatureSettings(Settings):
    min_tissue_mm2: NonNegativeFloat
    min_tumor_mm2: NonNegativeFloat
    spatial: SpatialSettings = SpatialSettings()


class NestedSettings(Settings):
    repeats: NonNegativeInt | None = None  # None is one in a study with embeddings, or else none
    folds: int = Field(default=5, ge=3, le=100)
    seed: Seed = 0
    cases: Literal["development", "all"] = "development"
    retrain_ws_s1: bool = False


class StageTwoSettings(Settings):
    inverse_penalties: list[PositiveFloat] = Field(min_length=1)
    models: dict[Name, Annotated[list[Name], Field(min_length=1)]] = Field(min_length=1)
    select_features: bool
    nested: NestedSettings = NestedSettings()
