"""Decodes one slide, judges whether a model may score it, and maps it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from lungtmb.export.view import SlideView
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import PatternMap, TileScores
from lungtmb.prediction.inputs.slides import OpenedSlide
from lungtmb.prediction.model.description import Description
from lungtmb.prediction.model.networks import Networks
from lungtmb.prediction.result import SlideFacts
from lungtmb.slides.annotations.names import MAP_MARK
from lungtmb.slides.color import tissue_color
from lungtmb.slides.palette import class_color
from lungtmb.slides.reading.reader import Slide
from lungtmb.slides.settings import CELL_PX, area_mm2
from lungtmb.slides.tiles import OVERVIEW_PX, TiledSlide, tile_slide
from lungtmb.tables import tcga

LONGEST_SHARP_UM = 6000


@dataclass(frozen=True)
class ExaminedSlide:
    opened: OpenedSlide
    tiled: TiledSlide
    map: PatternMap | None
    facts: SlideFacts

    def view(
        self, model: Description, scores: Sequence[TileScores], marking: str | None
    ) -> SlideView:
        mapped = self.map.patches if self.map else {}
        return SlideView(
            name=self.opened.name,
            overview=self._picture(),
            size_um=(self.tiled.width, self.tiled.height),
            mpp=self.opened.file.mpp,
            file_size_px=self.opened.file_size_px,
            pattern_map=self.map.classes() if self.map else None,
            colors={name: class_color(model.classes.index(name)) for name in mapped},
            tile_scores=scores,
            marking=marking,
        )

    def _picture(self) -> Image.Image:
        """The stored overview has one pixel a cell, which leaves a small slide a blur."""
        if max(self.tiled.width, self.tiled.height) > LONGEST_SHARP_UM:
            return self.tiled.overview()
        slide = Slide(self.opened.file.path, self.opened.file.mpp)
        height, width = (cells * CELL_PX for cells in slide.cell_shape)
        picture = Image.fromarray(slide.read(0, 0, width, height, skip_damage=True))
        picture.thumbnail((OVERVIEW_PX, OVERVIEW_PX))
        return picture


def map_files(slide: OpenedSlide) -> list[str]:
    return [f"{slide.output_stem}{MAP_MARK}.{suffix}" for suffix in ("geojson", "ome.tif")]


def examine(
    slide: OpenedSlide, model: Description, networks: Networks, store: Path
) -> ExaminedSlide:
    tiled = tile_slide(slide.file, model.preprocessing.tiles, store)
    is_mapped = model.draws_maps and not tiled.unusable
    pattern_map = networks.of(LungCnnHisto).pattern_map(tiled) if is_mapped else None
    color, reference = tissue_color(tiled.overview(), tiled.tissue()), model.training_color
    excluded = tcga.slide_exclusion(slide.name)
    facts = SlideFacts(
        name=slide.name,
        md5=slide.file.md5,
        mpp=slide.file.mpp,
        synthetic=slide.synthetic,
        tissue_mm2=area_mm2(tiled.tissue_cells),
        damaged_mm2=area_mm2(tiled.missing_cells),
        color_distance=reference.distance(color) if reference and color else None,
        refusal=tiled.unusable or (excluded and f"{excluded}, by its TCGA barcode"),
        files=map_files(slide) if pattern_map else [],
    )
    return ExaminedSlide(slide, tiled, pattern_map, facts)
