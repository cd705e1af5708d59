"""Settings that both networks share."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lungtmb.settings import Seed, Settings, ShareBelowOne

ARCHITECTURE_FILE = "architecture.json"  # a network's settings, beside its weights


class Perturbation(Settings):
    """The largest random change of each kind; 0 turns it off."""

    brightness: ShareBelowOne
    contrast: ShareBelowOne
    saturation: ShareBelowOne
    hue: float = Field(ge=0, le=0.5)
    stain: ShareBelowOne
    blur_px: float = Field(ge=0, le=4)


class FitSettings(Settings):
    seed: Seed
    rounds: PositiveInt
    steps_per_round: PositiveInt
    batch_size: int = Field(ge=2)
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    normalization_batches: PositiveInt
    perturbation: Perturbation
