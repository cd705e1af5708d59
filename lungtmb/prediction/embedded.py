"""A case's embeddings from each encoder, imported or computed, and the attention over them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungtmb.encoders.encoding import encode_slide
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.learning.pooling import Outputs, attention_levels, final_outputs, tile_probabilities
from lungtmb.models.embeddings.model import encoder_model
from lungtmb.models.interface import TileScores
from lungtmb.models.tile_layers import embedded_places, pooled_layers
from lungtmb.prediction.case import OpenedSlide
from lungtmb.prediction.description import Description
from lungtmb.prediction.embedding_files import OpenedEmbeddings, slides_to_encode
from lungtmb.prediction.result import EmbeddingFacts
from lungtmb.prediction.saved import Networks
from lungtmb.slides.drawing import write_attention_map
from lungtmb.slides.embeddings.store import Embeddings, store_embeddings


@dataclass(frozen=True)
class EmbeddedSlide:
    """A slide's embeddings from one encoder, with the score and the attention of each tile."""

    opened: OpenedEmbeddings
    stored: Embeddings
    outputs: Outputs  # of the model that scores the case
    attention: NDArray[np.float64]

    @property
    def map_files(self) -> list[str]:
        """The names of its attention maps. It has none if its tiles have no positions."""
        return self.opened.map_files if len(self.stored.corners()) else []

    def facts(self, with_maps: bool) -> EmbeddingFacts:
        """What `prediction.json` records of it."""
        return EmbeddingFacts(
            name=self.opened.name,
            encoder=self.opened.encoder,
            md5=self.opened.md5,
            tiles=self.stored.tiles,
            files=self.map_files if with_maps else [],
        )

    def write_maps(self, folder: Path) -> None:
        """Writes the attention into `folder`, as a picture and as a table of tiles."""
        if not self.map_files:
            return
        picture, table = self.map_files
        write_attention_map(folder / picture, self.stored, self.attention)
        unit = "um" if self.stored.in_microns else "px"
        tiles = pd.DataFrame(self.stored.corners(), columns=[f"x_{unit}", f"y_{unit}"])
        scores = tile_probabilities(self.outputs)
        tiles.assign(attention=self.attention, score=scores).to_csv(folder / table, index=False)


def examine_embeddings(
    files: Sequence[OpenedEmbeddings], networks: Networks, store: Path
) -> list[EmbeddedSlide]:
    """Copies a case's imported embeddings into the work store `store`, and scores their tiles.

    Raises `InputError` for a damaged file, or for two with the same vectors.
    """
    stored = each_or_all_faults(lambda file: store_embeddings(file.path, file.md5, store), files)
    first: dict[str, OpenedEmbeddings] = {}
    for file, each in zip(files, stored, strict=True):
        if (other := first.setdefault(each.key, file)) is not file:
            raise InputError(f"{file.name}: the same embeddings as {other.name}; give them once")
    return list(_scored(list(zip(files, stored, strict=True)), networks))


def embed_slides(
    slides: Sequence[OpenedSlide], model: Description, networks: Networks, store: Path
) -> list[EmbeddedSlide]:
    """Runs the model's own encoders over a case's slides, into `store`, and scores their tiles.

    As in a study, an encoder goes without a slide that has too little tissue for one tile.
    """
    found = []
    for each in slides_to_encode(slides, model):
        network, weights = model.computed[each.encoder].network, networks.weights(each.encoder)
        found.append((each, encode_slide(slides[each.slide or 0].file, network, weights, store)))
    return list(_scored([(each, stored) for each, stored in found if stored.tiles], networks))


def by_encoder(embedded: Sequence[EmbeddedSlide]) -> dict[str, list[EmbeddedSlide]]:
    """A case's embeddings, by the name of their encoder."""
    found: dict[str, list[EmbeddedSlide]] = {}
    for each in embedded:
        found.setdefault(each.opened.encoder, []).append(each)
    return found


def embedded_layers(
    slides: Sequence[OpenedSlide], embedded: Sequence[EmbeddedSlide]
) -> list[list[TileScores]]:
    """For each slide, each encoder's scores and attention, where its tiles have positions."""
    by_slide: list[list[TileScores]] = [[] for _ in slides]
    for name, own in by_encoder(embedded).items() if slides else []:
        numbers = [each.opened.slide or 0 for each in own]
        places = [
            embedded_places(e.stored, slides[n].file) for e, n in zip(own, numbers, strict=True)
        ]
        layers = pooled_layers(name, encoder_model(name).title, [e.outputs for e in own], places)
        for each, number, drawn in zip(own, numbers, layers, strict=True):
            by_slide[number] += drawn if each.map_files else []
    return by_slide


def _scored(
    found: Sequence[tuple[OpenedEmbeddings, Embeddings]], networks: Networks
) -> Iterator[EmbeddedSlide]:
    for name in dict.fromkeys(opened.encoder for opened, _ in found):
        model = networks.of(encoder_model(name))
        own = [(opened, stored) for opened, stored in found if opened.encoder == name]
        outputs = [final_outputs(model.tile_outputs(e), model.architecture.final) for _, e in own]
        for pair, tiles, levels in zip(own, outputs, attention_levels(outputs), strict=True):
            yield EmbeddedSlide(*pair, tiles, levels)
