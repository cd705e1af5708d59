"""The whole of `params.yaml`, and the rules that span its sections."""

from typing import Self

from pydantic import model_validator

from lungtmb.cohort.settings import InputSettings, SplitSettings, Thresholds
from lungtmb.histology.settings import CalibrationSettings, HistologySettings, MapSettings
from lungtmb.settings import Settings
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.synthetic.settings import SyntheticSettings
from lungtmb.tables.settings import TableSettings
from lungtmb.tmb.settings import BUILT_IN_BLOCKS, FeatureSettings, StageTwoSettings
from lungtmb.weak.settings import WeakSettings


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
    statistics: StatisticsSettings

    @model_validator(mode="after")
    def _models_use_known_blocks(self) -> Self:
        for model, blocks in self.stage_two.models.items():
            if not set(blocks) <= set(BUILT_IN_BLOCKS) or len(set(blocks)) < len(blocks):
                known = ", ".join(BUILT_IN_BLOCKS)
                raise ValueError(f"stage_two.models.{model}: use each of {known} at most once")
        return self
