"""Runs a saved model's networks on a slide, through the pipeline's own functions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lungtmb.errors import InputError
from lungtmb.export.view import TileScores
from lungtmb.learning.settings import ARCHITECTURE_FILE
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.files import read_json
from lungtmb.prediction.model.description import EMBEDDINGS, HISTOLOGY, WEAK
from lungtmb.prediction.model.saved import SavedModel, damaged
from lungtmb.slides.embeddings.store import Embeddings
from lungtmb.slides.palette import class_color
from lungtmb.slides.tiles import TiledSlide
from lungtmb.weak.bags import tile_corners
from lungtmb.weak.pooling import (
    Outputs,
    attention_levels,
    final_outputs,
    pooled_logits,
    tile_probabilities,
)

if TYPE_CHECKING:
    from lungtmb.histology.ensemble import Ensemble
    from lungtmb.histology.maps import SlideMap
    from lungtmb.weak.embedded import EmbeddingModels
    from lungtmb.weak.scoring import FoldModels

EVEN_SHARE = "0.5 is an even share"


class Networks:
    """Each is built at its first use. What a network gives is None if the model lacks it."""

    def __init__(self, model: SavedModel) -> None:
        self._folder, self._model = model.folder.absolute(), model.description
        self._sha256 = model.sha256
        self._has_final: dict[str, bool] = {}  # of the networks that have been built

    def pattern_map(self, slide: TiledSlide) -> "SlideMap | None":
        if HISTOLOGY not in self._model.networks:
            return None
        ensemble = self._histology  # which starts TensorFlow
        from lungtmb.histology.maps import map_slide

        return map_slide(slide, ensemble, self._model.preprocessing.block_cells)

    def colors(self, pattern_map: "SlideMap") -> dict[str, str]:
        return {name: class_color(self._model.classes.index(name)) for name in pattern_map.cells}

    def fold_logits(self, slides: Sequence[TiledSlide]) -> list[float] | None:
        """WS-S1's logit from each fold's network, and last from the final one."""
        if WEAK not in self._model.networks:
            return None
        return pooled_logits([self._weak_outputs(slide) for slide in slides])

    def tile_scores(self, slides: Sequence[TiledSlide]) -> list[list[TileScores]]:
        """For each slide of a case: WS-S1's scores, and its attention if it has any."""
        if WEAK not in self._model.networks or not slides:
            return [[] for _ in slides]
        settings = self._weak.settings
        outputs = [final_outputs(self._weak_outputs(slide)) for slide in slides]
        layers = {"WS-S1 score": list(map(tile_probabilities, outputs))}
        if settings.attention_units:
            layers[f"WS-S1 attention ({EVEN_SHARE})"] = attention_levels(outputs)
        return [
            [
                TileScores(tile_corners(slide, settings), settings.tile_px, values[number], label)
                for label, values in layers.items()
            ]
            for number, slide in enumerate(slides)
        ]

    def embedding_outputs(self, slide: Embeddings) -> Outputs:
        return self._with_final(EMBEDDINGS, self._embeddings.tile_outputs(slide))

    def embedding_logits(self, slides: Sequence[Outputs]) -> list[float]:
        return self._embeddings.pooled(slides)

    def _weak_outputs(self, slide: TiledSlide) -> Outputs:
        return self._with_final(WEAK, self._weak.tile_outputs(slide))

    def _with_final(self, network: str, outputs: Outputs) -> Outputs:
        """The outputs, with NaN for the final network of a model that was saved without one."""
        if self._has_final[network]:
            return outputs
        return np.pad(outputs, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)

    @cached_property
    def _histology(self) -> "Ensemble":
        with self._building(HISTOLOGY):
            from lungtmb.histology.ensemble import Ensemble

            return Ensemble.load(self._folder / HISTOLOGY, self._model.class_weights)

    @cached_property
    def _weak(self) -> "FoldModels":
        with self._building(WEAK):
            from lungtmb.weak.scoring import FoldModels

            return FoldModels.load(self._folder / WEAK)

    @cached_property
    def _embeddings(self) -> "EmbeddingModels":
        with self._building(EMBEDDINGS):
            from lungtmb.weak.embedded import EmbeddingModels

            return EmbeddingModels.load(self._folder / EMBEDDINGS)

    @contextmanager
    def _building(self, network: str) -> Iterator[None]:
        if SavedModel.load(self._folder).sha256 != self._sha256:
            raise InputError(f"{self._folder}: the model changed since it was loaded. Start again")
        saved = read_json(self._folder / network / ARCHITECTURE_FILE)
        self._has_final[network] = saved.get("final", False)
        start_tensorflow()
        try:
            yield
        except (ValueError, OSError) as error:  # Keras's and HDF5's
            how = f"the weights in {network} do not fit: {str(error).splitlines()[0]}"
            raise damaged(self._folder, how) from error
