"""Runs the network on a case's tile embeddings, and draws its attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.learning.pooling import (
    EVEN_SHARE,
    Outputs,
    attention_levels,
    final_outputs,
    tile_probabilities,
)
from lungtmb.models.embeddings.model import EmbeddingsModel
from lungtmb.models.interface import TileScores
from lungtmb.prediction.inputs.embeddings import OpenedEmbeddings
from lungtmb.prediction.model.networks import Networks
from lungtmb.slides.embeddings.store import Embeddings, store_embeddings
from lungtmb.slides.pictures.attention import tile_side, write_attention_map
from lungtmb.slides.reading.reader import Slide, SlideFile


@dataclass(frozen=True)
class EmbeddedSlide:
    opened: OpenedEmbeddings
    stored: Embeddings
    outputs: Outputs  # of the model that scores the case
    attention: NDArray[np.float64]

    @property
    def map_files(self) -> list[str]:
        return self.opened.map_files if len(self.stored.corners()) else []

    def write_maps(self, folder: Path) -> None:
        if not self.map_files:
            return
        picture, table = self.map_files
        write_attention_map(folder / picture, self.stored, self.attention)
        unit = "um" if self.stored.in_microns else "px"
        tiles = pd.DataFrame(self.stored.corners(), columns=[f"x_{unit}", f"y_{unit}"])
        scores = tile_probabilities(self.outputs)
        tiles.assign(attention=self.attention, score=scores).to_csv(folder / table, index=False)

    def layers(self, file: SlideFile) -> list[TileScores]:
        """For the slide's page, which starts at the scanned area and not at the whole scan."""
        if not self.map_files:
            return []
        scale = 1 if self.stored.in_microns else file.mpp
        origin_um = np.multiply(Slide(file.path, file.mpp).origin, file.mpp)
        corners_um = np.rint(self.stored.corners() * scale - origin_um).astype(int)[:, ::-1]
        side_um, label = round(tile_side(self.stored) * scale), f"Attention ({EVEN_SHARE})"
        return [TileScores(corners_um, side_um, self.attention, label)]


def examine_embeddings(
    files: Sequence[OpenedEmbeddings], networks: Networks, store: Path
) -> list[EmbeddedSlide]:
    if not files:
        return []
    stored = each_or_all_faults(lambda file: store_embeddings(file.path, file.md5, store), files)
    first: dict[str, OpenedEmbeddings] = {}
    for file, each in zip(files, stored, strict=True):
        if (other := first.setdefault(each.key, file)) is not file:
            raise InputError(f"{file.name}: the same embeddings as {other.name}; give them once")
    model = networks.of(EmbeddingsModel)
    outputs = [final_outputs(model.tile_outputs(each), model.architecture.final) for each in stored]
    levels = attention_levels(outputs)
    return [EmbeddedSlide(*parts) for parts in zip(files, stored, outputs, levels, strict=True)]
