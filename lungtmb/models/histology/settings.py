"""Settings of LungCNN-Histo."""

from typing import Annotated, Final, Literal, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt

from lungtmb.learning.settings import FitSettings, NetworkSettings, Pretrained
from lungtmb.settings import InputName, Settings, Share, ShareBelowOne
from lungtmb.slides.settings import PATCH_PX

PROBE_FILE, PROBE_SHARES_FILE = "probe.weights.h5", "probe_shares.weights.h5"
CLASS_WEIGHTS_FILE = "class_weights.json"
MOBILENET_CONTEXT_PX: Final = 123

ContextPx = Literal[123, 143, 239, 335, 431, 527]
Backbone = Literal["Inception V3", "MobileNetV2"]


class ProbedLayer(NamedTuple):
    """The layer whose features a probe reads."""

    name: str
    context_px: int
    replica_context_px: ContextPx  # of a replica that has it


PROBED_LAYERS = {
    "Inception V3": ProbedLayer("Mixed_5b", 63, 143),
    "MobileNetV2": ProbedLayer("block_5_add", 59, MOBILENET_CONTEXT_PX),
}


class ProbeSettings(Settings):
    """The probe: a linear model on frozen, blurred ImageNet features."""

    backbone: Backbone = "Inception V3"
    pretrained: Pretrained
    radii_cells: list[Annotated[int, Field(ge=0, le=64)]] = Field(min_length=1, max_length=8)
    windows: int = Field(ge=2, le=20_000)
    penalty: PositiveFloat

    @property
    def layer(self) -> ProbedLayer:
        """The layer of the backbone that it reads."""
        return PROBED_LAYERS[self.backbone]

    @property
    def context_px(self) -> int:
        """The side of the square that the probe sees for one patch."""
        return self.layer.context_px + 2 * PATCH_PX * max(self.radii_cells)


class HistologyNetwork(NetworkSettings):
    """The size of each replica, and how the replicas map a slide."""

    context_px: ContextPx
    dropout: ShareBelowOne
    orientations: Literal[1, 8] = 1
    probe: ProbeSettings | None = None

    @property
    def backbone(self) -> Backbone:
        """The network whose first layers make a replica. The context picks it, and its depth."""
        return "MobileNetV2" if self.context_px == MOBILENET_CONTEXT_PX else "Inception V3"


class HistologySettings(Settings):
    """`train_histology` in `params.yaml`."""

    network: HistologyNetwork
    replicas: PositiveInt
    window_cells: PositiveInt
    class_balance: Share = 1.0
    fit: FitSettings


class BorrowSettings(Settings):
    """`borrow` in `params.yaml`. Without a `model`, the other two do nothing."""

    model: InputName | None = None
    sha256: str | None = None  # any text, so that a wrong one is answered with the right one
    train_further: bool = False


class CalibrationSettings(Settings):
    """`calibrate` in `params.yaml`."""

    shrinkage: PositiveFloat


class MapSettings(Settings):
    """`map_slides` in `params.yaml`."""

    block_cells: PositiveInt
    quick_from_mm2: PositiveFloat | None = None
