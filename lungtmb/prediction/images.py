"""Decodes and maps a case's slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from lungtmb.export.view import SlideView
from lungtmb.learning.startup import start_tensorflow
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import PatternMap, TileScores
from lungtmb.prediction.case import OpenedSlide
from lungtmb.prediction.description import Description
from lungtmb.prediction.result import SlideFacts
from lungtmb.prediction.saved import Networks
from lungtmb.slides.annotations.names import MAP_MARK
from lungtmb.slides.color import tissue_color
from lungtmb.slides.reading.reader import Slide
from lungtmb.slides.settings import PATCH_PX, area_mm2, class_color
from lungtmb.slides.tiles import OVERVIEW_PX, survey_slide, tile_slide
from lungtmb.tables import tcga

LONGEST_SHARP_UM = 6000  # a longer slide is shown from its stored overview, not read again


@dataclass(frozen=True)
class ExaminedSlide:
    """A decoded slide, with its pattern map if it got one."""

    opened: OpenedSlide
    tiled: Any  # a `TiledSlide`, or only a `SurveyedSlide` if no image model reads its pixels
    map: PatternMap | None
    facts: SlideFacts

    def view(
        self, model: Description, scores: Sequence[TileScores], marking: str | None
    ) -> SlideView:
        """The slide as the page and the files for QuPath show it."""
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
            files=self.facts.files,
        )

    def _picture(self) -> Image.Image:
        """The slide's picture. The overview has one pixel a patch, and blurs a small slide."""
        if max(self.tiled.width, self.tiled.height) > LONGEST_SHARP_UM:
            overview: Image.Image = self.tiled.overview()
            return overview
        slide = Slide(self.opened.file.path, self.opened.file.mpp)
        height, width = (patches * PATCH_PX for patches in slide.patch_shape)
        picture = Image.fromarray(slide.read(0, 0, width, height, skip_damage=True))
        picture.thumbnail((OVERVIEW_PX, OVERVIEW_PX))
        return picture


def map_files(slide: OpenedSlide) -> list[str]:
    """The names of the slide's files for QuPath: the GeoJSON, then the OME-TIFF."""
    return [f"{slide.output_stem}{MAP_MARK}.{suffix}" for suffix in ("geojson", "ome.tif")]


def needs_quick_route(slides: Sequence[OpenedSlide], model: Description, store: Path) -> bool:
    """Whether the model has that route, the case is large enough for it, and there is no GPU."""
    if not model.quick_route:
        return False
    tiled = (tile_slide(slide.file, model.preprocessing.tiles, store) for slide in slides)
    if not slides or area_mm2(sum(s.tissue_patches for s in tiled)) < model.quick_route.from_mm2:
        return False
    start_tensorflow()
    from lungtmb.learning.runtime import configure

    return configure() == "CPU"


def examine_slide(
    slide: OpenedSlide, model: Description, networks: Networks, store: Path
) -> ExaminedSlide:
    """Decodes and maps a slide. Its tiles and its map go into the work store `store`."""
    file, tiles = slide.file, model.preprocessing.tiles
    tiled: Any = tile_slide(file, tiles, store) if model.reads_pixels else survey_slide(file, store)
    is_mapped = model.draws_maps and not tiled.unusable
    pattern_map = networks.of(LungCnnHisto).pattern_map(tiled) if is_mapped else None
    color, reference = tissue_color(tiled.overview(), tiled.tissue()), model.training_color
    excluded = tcga.slide_exclusion(slide.name)
    facts = SlideFacts(
        name=slide.name,
        md5=slide.file.md5,
        mpp=slide.file.mpp,
        synthetic=slide.synthetic,
        tissue_mm2=area_mm2(tiled.tissue_patches),
        damaged_mm2=area_mm2(tiled.missing_patches),
        color_distance=reference.distance(color) if reference and color else None,
        refusal=tiled.unusable or (excluded and f"{excluded}, by its TCGA barcode"),
        files=map_files(slide) if pattern_map else [],
    )
    return ExaminedSlide(slide, tiled, pattern_map, facts)
