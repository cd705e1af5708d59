"""Settings of the features, of stage two and of its analyses."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from lungtmb.settings import Name, Seed, Settings

SELECTED_MODEL = "selected"
WITH_CLINICAL = "_tmb"  # after an image model's name, its regression with the clinical values


class SpatialSettings(Settings):
    """`features.spatial` in `params.yaml`."""

    enabled: bool = False
    near_um: float = Field(default=50, ge=8, le=1000)
    leukocytes: Name | None = "leukocytes"
    necrosis: Name | None = "necrosis"


class ChosenFeatureSettings(Settings):
    """`features` in `params.yaml`, where None leaves a limit to `area_limits`."""

    min_tissue_mm2: NonNegativeFloat | None = None
    min_tumor_mm2: NonNegativeFloat | None = None
    spatial: SpatialSettings = SpatialSettings()


class FeatureSettings(Settings):
    """`features` with both limits settled, as a saved model holds them."""

    min_tissue_mm2: NonNegativeFloat
    min_tumor_mm2: NonNegativeFloat
    spatial: SpatialSettings = SpatialSettings()


class NestedSettings(Settings):
    """`stage_two.nested` in `params.yaml`."""

    repeats: NonNegativeInt | None = None  # None is one in a study with embeddings, or else none
    folds: int = Field(default=5, ge=3, le=100)
    seed: Seed = 0
    cases: Literal["development", "all"] = "development"
    retrain_ws_s1: bool = False


class StageTwoSettings(Settings):
    """`stage_two` in `params.yaml`."""

    inverse_penalties: list[PositiveFloat] = Field(min_length=1)
    models: dict[Name, Annotated[list[Name], Field(min_length=1)]] = Field(min_length=1)
    select_features: bool
    nested: NestedSettings = NestedSettings()


class AnalysisSettings(Settings):
    """`analyze_tmb` in `params.yaml`."""

    calibration_bins: int = Field(ge=2)
    triage_sensitivities: list[Annotated[float, Field(gt=0, le=1)]]
    min_cases_per_class: int = Field(ge=2)
