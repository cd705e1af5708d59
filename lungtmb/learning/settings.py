"""Settings that all the networks share."""

from typing import Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lungtmb.settings import InputName, Seed, Settings, ShareBelowOne

WEIGHTS_FILE, HISTORY_FILE = "network.weights.h5", "history.csv"  # what a fit leaves
MOST_UNITS = 4096  # of a dense layer
REPOSITORY = r"^\w[\w.-]*/\w[\w.-]*$"  # on Hugging Face
SHA256 = r"^[0-9a-f]{64}$"


class Augmentation(Settings):
    """The largest random change of each kind; 0 turns it off."""

    brightness: ShareBelowOne
    contrast: ShareBelowOne
    saturation: ShareBelowOne
    hue: float = Field(ge=0, le=0.5)
    stain: ShareBelowOne
    blur_px: float = Field(ge=0, le=4)


class FitSettings(Settings):
    """A network's `fit` in `params.yaml`: the length of training, its batches and optimiser."""

    seed: Seed
    rounds: PositiveInt
    steps_per_round: PositiveInt
    batch_size: int = Field(ge=2)
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    normalization_batches: PositiveInt
    perturbation: Augmentation


class Pretrained(Settings):
    """Where starting weights come from.

    Their checksum stands in `params.yaml`, so that other weights always mean another run.
    """

    name: str | None = Field(None, pattern=REPOSITORY)
    file: InputName | None = None
    sha256: str = Field(pattern=SHA256)
    frozen_layers: NonNegativeInt = 0  # the first convolutions, with their batch norms

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.name is None) == (self.file is None):
            raise ValueError("give either a `name` on Hugging Face or a `file` in local/inputs")
        return self


class NetworkSettings(Settings):
    """What LungCNN-Histo and WS-S1 both have: a factor on their filters, and starting weights."""

    width: float = Field(gt=0, le=4)
    pretrained: Pretrained | None = None

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if self.pretrained and self.width != 1:
            raise ValueError(f"pretrained weights need width 1.0 (found {self.width})")
        return self


class BagSettings(Settings):
    """How a model is trained on bags of a case's tiles, and stopped early."""

    bag_tiles: PositiveInt
    validation_share: float = Field(gt=0, le=0.5)
    validation_tiles: PositiveInt
    patience_rounds: PositiveInt
    fit: FitSettings
