"""The whole of `params.yaml`, and the rules that span its sections."""

from typing import Self

from pydantic import model_validator

from lungtmb.cohort.settings import InputSettings, SplitSettings, Thresholds
from lungtmb.evaluation.settings import AnalysisSettings
from lungtmb.histology.settings import CalibrationSettings, HistologySettings, MapSettings
from lungtmb.settings import Settings
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.synthetic.settings import SyntheticSettings
from lungtmb.tables.settings import TableSettings
from lungtmb.tmb.settings import BUILT_IN_BLOCKS, SELECTED_MODEL, FeatureSettings, StageTwoSettings
from lungtmb.tuning.settings import SearchSettings, TitrationSettings, candidates
from lungtmb.weak.settings import WeakSettings

# Models share tables and metrics files with these.
RESERVED_MODEL_NAMES = {
    *(SELECTED_MODEL, "cases", "paired_tests", "case_id", "threshold", "high"),
    *("tmb_train", "tmb_test", "unseen_sites", "site", "sex", "smoking"),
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
    features: FeatureSettings
    stage_two: StageTwoSettings
    analyze_tmb: AnalysisSettings
    search: SearchSettings
    titration: TitrationSettings
    statistics: StatisticsSettings

    @model_validator(mode="after")
    def _models_are_well_formed(self) -> Self:
        if taken := set(self.inputs.features) & set(BUILT_IN_BLOCKS):
            raise ValueError(f"inputs.features: the name {taken.pop()} is taken")
        known = [*BUILT_IN_BLOCKS, *self.inputs.features]
        for model, blocks in self.stage_two.models.items():
            if model in RESERVED_MODEL_NAMES:
                raise ValueError(f"stage_two.models: the name {model} is taken")
            if not set(blocks) <= set(known) or len(set(blocks)) < len(blocks):
                raise ValueError(
                    f"stage_two.models.{model}: use each of {', '.join(known)} at most once"
                )
        return self

    @model_validator(mode="after")
    def _searched_settings_are_valid(self) -> Self:
        candidates(self.train_histology, self.search.histology, "search.histology")
        candidates(self.train_weak, self.search.weak, "search.weak")
        return self
