"""A case's files of tile embeddings: whether they suit the model, and their attention maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.export.view import TileScores
from lungtmb.pipeline.files import file_md5
from lungtmb.prediction.cases import Case, printable
from lungtmb.prediction.description import Description
from lungtmb.prediction.names import distinct, safe_name
from lungtmb.prediction.networks import EVEN_SHARE, Networks
from lungtmb.slides.embeddings.encoder import embedding_name
from lungtmb.slides.embeddings.files import open_embeddings
from lungtmb.slides.embeddings.store import Embeddings, store_embeddings
from lungtmb.slides.pictures.attention import tile_side, write_attention_map
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.weak.pooling import Outputs, attention_levels, tile_probabilities


@dataclass(frozen=True)
class OpenedEmbeddings:
    path: Path
    md5: str
    name: str  # of its file
    output_stem: str

    @property
    def map_files(self) -> list[str]:
        return [f"{self.output_stem}.attention.{suffix}" for suffix in ("png", "csv")]


@dataclass(frozen=True)
class EmbeddedSlide:
    opened: OpenedEmbeddings
    stored: Embeddings
    outputs: Outputs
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
        tiles = tiles.assign(attention=self.attention, score=tile_probabilities(self.outputs))
        tiles.to_csv(folder / table, index=False)

    def layers(self, file: SlideFile) -> list[TileScores]:
        """For the slide's page, which starts at the scanned area and not at the whole scan."""
        if not self.map_files:
            return []
        scale = 1 if self.stored.in_microns else file.mpp
        origin_um = np.multiply(Slide(file.path, file.mpp).origin, file.mpp)
        corners_um = np.rint(self.stored.corners() * scale - origin_um).astype(int)[:, ::-1]
        side_um, label = round(tile_side(self.stored) * scale), f"Attention ({EVEN_SHARE})"
        return [TileScores(corners_um, side_um, self.attention, label)]


def open_embedding_files(
    case: Case, model: Description, known_md5s: Mapping[Path, str]
) -> list[OpenedEmbeddings]:
    """In the order of the case's slides, if it has any. Raises `InputError`."""
    if case.embeddings and not model.encoder:
        raise InputError(f"{case.embeddings[0].name}: this model takes no tile embeddings")
    paths = _paired(case)
    stems = distinct(safe_name(printable(path.stem)) for path in paths)

    def opened(pair: tuple[Path, str]) -> OpenedEmbeddings:
        path, stem = pair
        with open_embeddings(path) as file:
            if file.encoder != model.encoder:
                raise InputError(
                    f"{path.name}: has {file.encoder}, but the model learnt from {model.encoder}; "
                    "encode the slide in that way"
                )
        md5 = known_md5s.get(path) or file_md5(path)
        return OpenedEmbeddings(path, md5, printable(path.name), stem)

    return each_or_all_faults(opened, zip(paths, stems, strict=True))


def examine_embeddings(
    files: Sequence[OpenedEmbeddings], networks: Networks
) -> list[EmbeddedSlide]:
    stored = each_or_all_faults(lambda file: store_embeddings(file.path, file.md5), files)
    first: dict[str, OpenedEmbeddings] = {}
    for file, each in zip(files, stored, strict=True):
        if (other := first.setdefault(each.key, file)) is not file:
            raise InputError(f"{file.name}: the same embeddings as {other.name}; give them once")
    outputs = list(map(networks.embedding_outputs, stored))
    levels = attention_levels(outputs) if outputs else []
    return [EmbeddedSlide(*parts) for parts in zip(files, stored, outputs, levels, strict=True)]


def _paired(case: Case) -> list[Path]:
    """By name, so that one patient's embeddings never join another's slides."""
    if not (case.slides and case.embeddings):
        return case.embeddings
    left, paired = list(case.embeddings), []
    for slide in case.slides:
        name = embedding_name(slide.path.name)
        named = [path for path in left if embedding_name(path.name) == name]
        if not named:
            raise InputError(f"{slide.path.name}: give {name} too, or no embeddings at all")
        paired.append(left.pop(left.index(named[0])))
    if left:
        raise InputError(f"{left[0].name}: give its slide too, or no slides at all")
    return paired
