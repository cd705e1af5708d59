"""Settings of WS-S1, and of pooling over tile embeddings."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lungtmb.learning.pretrained_settings import NetworkSettings
from lungtmb.learning.settings import FitSettings
from lungtmb.settings import Seed, Settings, ShareBelowOne
from lungtmb.slides.settings import CELL_PX

MOST_UNITS = 4096
MOST_REPLICAS = 100


class WeakNetwork(NetworkSettings):
    tile_px: int = Field(ge=32, multiple_of=CELL_PX)
    min_tissue_share: float = Field(gt=0, le=1)
    blocks: int = Field(ge=2, le=17)
    dropout: ShareBelowOne
    attention_units: int = Field(default=0, ge=0, le=MOST_UNITS)  # 0 pools by the mean


class BagSettings(Settings):
    bag_tiles: PositiveInt
    validation_share: float = Field(gt=0, le=0.5)
    validation_tiles: PositiveInt
    patience_rounds: PositiveInt
    fit: FitSettings


class EmbeddingNetwork(Settings):
    hidden_units: int = Field(default=128, ge=1, le=MOST_UNITS)
    attention_units: int = Field(default=64, ge=0, le=MOST_UNITS)
    dropout: ShareBelowOne = 0.25


class EmbeddingFit(FitSettings):
    seed: Seed = 0
    rounds: PositiveInt = 20
    steps_per_round: PositiveInt = 25
    batch_size: int = Field(default=8, ge=2)
    learning_rate: PositiveFloat = 0.001
    weight_decay: NonNegativeFloat = 0.05
    # There are no batch norms and no pixels.
    normalization_batches: Literal[1] = 1
    perturbation: None = None  # type: ignore[assignment]


class EmbeddingSettings(BagSettings):
    network: EmbeddingNetwork = EmbeddingNetwork()
    replicas: int = Field(default=2, ge=1, le=MOST_REPLICAS)
    inverse_penalty: PositiveFloat = 1.0  # of the linear model: C times the vectors' width
    bag_tiles: PositiveInt = 512
    validation_share: float = Field(default=0.2, gt=0, le=0.5)
    validation_tiles: PositiveInt = 4096
    patience_rounds: PositiveInt = 10  # attention may idle for long before it finds its tiles
    fit: EmbeddingFit = EmbeddingFit()


class WeakSettings(BagSettings):
    network: WeakNetwork
    embeddings: EmbeddingSettings = EmbeddingSettings()
