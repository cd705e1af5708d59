"""The whole of `params.yaml`, and the rules that span its sections."""

from typing import Self

from pydantic import model_validator

from lungtmb.cohort.settings import DECLARED_MARK, InputSettings, SplitSettings, Thresholds
from lungtmb.evaluation.settings import AnalysisSettings
from lungtmb.histology.settings import CalibrationSettings, HistologySettings, MapSettings
from lungtmb.pipeline.frames import TEXT_COLUMNS
from lungtmb.settings import Settings
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.synthetic.settings import SyntheticSettings
from lungtmb.tables.settings import TableSettings
from lungtmb.tmb.limits import ChosenFeatureSettings
from lungtmb.tmb.settings import (
    BUILT_IN_BLOCKS,
    EMBEDDINGS_BLOCK,
    SELECTED_MODEL,
    SPATIAL_BLOCK,
    StageTwoSettings,
)
from lungtmb.tuning.settings import SearchSettings, TitrationSettings, candidates
from lungtmb.weak.settings import WeakSettings

# Models share tables and metrics files with these.
RESERVED_MODEL_NAMES = {
    *(SELECTED_MODEL, "cases", "paired_tests", "case_id", "threshold", "high"),
    *("tmb_train", "tmb_test", "unseen_sites", "site", "sex", "smoking"),
    *TEXT_COLUMNS,  # a model's probabilities would be read back as text
    *("true", "false", "inf", "infinity"),  # and these names as values
}


class Parameters(Settings):
    inputs: InputSettings
    tables: TableSettings
    thresholds: Thresholds
    classes: ClassSettings
    synthesize: SyntheticSettings
    split: SplitSettings
    tiles: TileSettings
    train_histology: HistologySettings
    calibrate: CalibrationSettings
    map_slides: MapSettings
    train_weak: WeakSettings
    features: ChosenFeatureSettings
    stage_two: StageTwoSettings
    analyze_tmb: AnalysisSettings
    search: SearchSettings
    titration: TitrationSettings
    statistics: StatisticsSettings

    @model_validator(mode="after")
    def _models_are_well_formed(self) -> Self:
        optional = {
            SPATIAL_BLOCK: self.features.spatial.enabled,
            EMBEDDINGS_BLOCK: bool(self.inputs.embeddings),
        }
        built_in = {*BUILT_IN_BLOCKS, *(name for name, in_use in optional.items() if in_use)}
        if taken := set(self.inputs.features) & built_in:
            raise ValueError(f"inputs.features: the name {taken.pop()} is taken")
        known = dict.fromkeys([*BUILT_IN_BLOCKS, *optional, *self.inputs.features])
        for model, blocks in self.stage_two.models.items():
            if model in RESERVED_MODEL_NAMES:
                raise ValueError(
                    f"stage_two.models: the name {model} is taken, as the study's own tables "
                    "use it. Give the model another"
                )
            if not set(blocks) <= set(known) or len(set(blocks)) < len(blocks):
                raise ValueError(
                    f"stage_two.models.{model}: use each of {', '.join(known)} at most once"
                )
        return self

    @model_validator(mode="after")
    def _spatial_features_are_measurable(self) -> Self:
        spatial, declared = self.features.spatial, SPATIAL_BLOCK in self.inputs.features
        for model, blocks in self.stage_two.models.items():
            if SPATIAL_BLOCK in blocks and not (spatial.enabled or declared):
                raise ValueError(f"stage_two.models.{model}: set features.spatial.enabled to true")
        others = [name for name in self.classes.names if name not in self.classes.tumor]
        for key, name in {"leukocytes": spatial.leukocytes, "necrosis": spatial.necrosis}.items():
            if spatial.enabled and name not in [*others, None]:
                raise ValueError(
                    f"features.spatial.{key}: use null, or a class that is not tumour "
                    f"({', '.join(others)})"
                )
        return self

    @model_validator(mode="after")
    def _the_target_has_a_name(self) -> Self:
        tables = self.tables
        if not tables.target and ("target" in tables.columns or tables.meanings["target"]):
            raise ValueError("tables.target: give the target a name, such as EGFR")
        return self

    @model_validator(mode="after")
    def _meanings_are_of_declared_features(self) -> Self:
        tables = self.inputs.features.items()
        declared = [block + DECLARED_MARK + name for block, each in tables for name in each.columns]
        for field in self.tables.values:
            if DECLARED_MARK in field and field not in declared:
                raise ValueError(f"tables.values: inputs.features declares no {field}")
        return self

    @model_validator(mode="after")
    def _searched_settings_are_valid(self) -> Self:
        candidates(self.train_histology, self.search.histology, "search.histology")
        candidates(self.train_weak, self.search.weak, "search.weak")
        if any(key.startswith("embeddings.") for change in self.search.weak for key in change):
            raise ValueError("search.weak: it searches WS-S1 alone, and not train_weak.embeddings")
        return self
