"""WS-S1 as an image model: it scores a case from tiles of its slides' pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lungtmb.learning.pooling import final_outputs, pooled_logits
from lungtmb.learning.settings import MOST_UNITS, BagSettings, NetworkSettings
from lungtmb.learning.startup import start_tensorflow
from lungtmb.models.embeddings.model import EmbeddingSettings
from lungtmb.models.interface import TileScores
from lungtmb.models.tile_layers import pooled_layers
from lungtmb.models.weakly_supervised import (
    FoldArchitecture,
    LabelledCase,
    Slides,
    TrainingSets,
    WeaklySupervised,
)
from lungtmb.settings import ShareBelowOne
from lungtmb.slides.settings import PATCH_PX

if TYPE_CHECKING:
    from lungtmb.slides.tiles import TiledSlide


class WsS1Network(NetworkSettings):
    """The size of WS-S1 and of its tiles."""

    tile_px: int = Field(ge=32, multiple_of=PATCH_PX)
    min_tissue_share: float = Field(gt=0, le=1)
    blocks: int = Field(ge=2, le=17)
    dropout: ShareBelowOne
    attention_units: int = Field(default=0, ge=0, le=MOST_UNITS)  # 0 pools by the mean


class WsS1Settings(BagSettings):
    """How WS-S1 is trained."""

    network: WsS1Network


class TrainWeakSettings(WsS1Settings):
    """`train_weak` in `params.yaml`, which also holds the settings of the model on embeddings."""

    enabled: bool = True  # False spares a study of encoders the cost of WS-S1
    embeddings: EmbeddingSettings = EmbeddingSettings()


class WsS1Architecture(FoldArchitecture):
    """The network's settings."""

    network: WsS1Network


class WsS1(WeaklySupervised):
    """A MobileNetV2 whose outputs are pooled over a case's tiles."""

    name, title = "ws_s1", "WS-S1"
    summary = (
        "It looks at the H&E itself in small square tiles, and learnt what to look for from each "
        "training case's label alone, with nothing outlined."
    )
    settings_key, settings_type = "train_weak", TrainWeakSettings
    architecture_type = WsS1Architecture
    trained_in, findings_in = "train_weak", "score_weak"
    sees_layout = False
    adds_regressions = False  # params.yaml lists the paper's

    def __init__(self, members: Sequence[Path], architecture: WsS1Architecture) -> None:
        super().__init__(members, architecture)
        start_tensorflow()
        from lungtmb.models.ws_s1.scoring import SlideScorer

        self.tile_outputs = SlideScorer(members, architecture.network).tile_outputs

    @classmethod
    def train_members(cls, sets: TrainingSets, settings: WsS1Settings) -> list[Path]:
        start_tensorflow()
        from lungtmb.learning.pretrained import weights_file
        from lungtmb.learning.runtime import fits_at_once, numeric_environment
        from lungtmb.models.ws_s1.tiles import train_network

        if settings.network.pretrained:  # fetched and checked once, where there is a network
            weights_file(settings.network.pretrained)
        own = WsS1Settings(**{key: getattr(settings, key) for key in WsS1Settings.model_fields})
        batch_px = own.fit.batch_size * own.bag_tiles * own.network.tile_px**2
        at_once = fits_at_once(batch_px, own.network.width)
        return cls.train_each(sets, own, train_network, numeric_environment, at_once)

    @classmethod
    def describe(cls, members: int, settings: WsS1Settings, case: LabelledCase) -> WsS1Architecture:
        return WsS1Architecture(members=members, final=True, network=settings.network)

    @classmethod
    def can_learn_from(cls, slides: Slides, settings: WsS1Settings) -> bool:
        has_tiles = any(len(tile_corners(slide, settings.network)) for slide in slides)
        return has_tiles and super().can_learn_from(slides, settings)

    def logits(self, slides: Slides) -> list[float]:
        return pooled_logits([self.tile_outputs(slide) for slide in slides])

    def layers(self, slides: Sequence["TiledSlide"]) -> list[list[TileScores]]:
        network, final = self.architecture.network, self.architecture.final
        outputs = [final_outputs(self.tile_outputs(slide), final) for slide in slides]
        places = [(tile_corners(slide, network), network.tile_px) for slide in slides]
        return pooled_layers(self.name, self.title, outputs, places)


def tile_corners(slide: "TiledSlide", settings: WsS1Network) -> NDArray[np.int32]:
    """The y and x in µm of the top left of each whole tile on a grid that holds enough tissue."""
    tissue, patches = slide.tissue(), settings.tile_px // PATCH_PX
    rows, columns = (side // patches for side in tissue.shape)
    by_tile = tissue[: rows * patches, : columns * patches].reshape(rows, patches, columns, patches)
    enough = by_tile.mean(axis=(1, 3)) >= settings.min_tissue_share
    return np.argwhere(enough).astype(np.int32) * settings.tile_px
