"""Pictures of slides and regions beside the model's map. Slides go by letters."""

import math
from collections.abc import Iterator
from string import ascii_uppercase

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from lungtmb.pipeline.stage import NotRun
from lungtmb.report.blocks import Block, Picture
from lungtmb.report.charts import GREY, panels
from lungtmb.report.examples import richest_regions, varied_slides
from lungtmb.report.results import Results
from lungtmb.slides.annotations.labels import UNLABELLED, unanimous
from lungtmb.slides.annotations.records import annotated_slides
from lungtmb.slides.palette import NOT_TISSUE, class_color, palette_bytes
from lungtmb.slides.reading.reader import LARGEST_READ_PX, Slide, slide_file
from lungtmb.slides.settings import CELL_PX

SLIDES_SHOWN = 4
PANEL_PX = 480
MASK_COLOR = "#000000"


def slide_maps(results: Results) -> Iterator[Block]:
    cells = results.table("map_slides", "cells").set_index("slide_id")
    slides = results.table("split", "slides").set_index("slide_id")
    cases = results.table("features", "cases")
    held_out = slides.case_id.isin(cases.case_id[cases.held_out])
    chosen = varied_slides(cells[held_out[cells.index]] if held_out.any() else cells, SLIDES_SHOWN)
    if not chosen:
        raise NotRun("no slide holds tissue")
    _require_files(results, slides.path[chosen])
    figure, plots = panels(2 * len(chosen), 4, 2.5)
    for index, slide_id in enumerate(chosen):
        slide = _open(results, slides.loc[slide_id])
        left, right = plots[2 * index : 2 * index + 2]
        drawn = _map(results, slide_id)
        _show(left, tissue_alone(_whole(slide), drawn), f"Slide {ascii_uppercase[index]}", "bold")
        _scale_bar(left, slide.width)
        _show(right, drawn, "Model")
    _legend(figure, results, list(cells), {"no tissue": "white"})
    caption = (
        f"{'Held-out' if held_out.any() else 'Development'} slides, chosen for variety of "
        "predicted classes. All but the tissue is blanked. Each 8 µm cell has the colour of its "
        "most probable class."
    )
    yield Picture("slide_maps", "Slide maps (the paper's Figure 2)", caption, figure, format="png")


def region_panels(results: Results) -> Iterator[Block]:
    results.stage.output_of("evaluate_histology")
    rows, classes = results.table("split", "histo_test"), results.classes
    _require_files(results, pd.concat([rows.path, rows.annotation_path]))
    regions = richest_regions(
        (slide.slide_id, unanimous(slide.raters))
        for slide in annotated_slides(rows, results.stage.inputs, classes)
    )
    if not regions:
        raise NotRun("the raters agree on too few cells")
    palette = palette_bytes(map(class_color, range(len(classes.names))))
    figure, plots = panels(3 * len(regions), 6, 1.65)
    for position, (index, region) in enumerate(regions.items()):
        slide = _open(results, rows[rows.slide_id == region.slide_id].iloc[0])
        x, y, side = region.left, region.top, len(region.consensus)
        stained = slide.read(x * CELL_PX, y * CELL_PX, side * CELL_PX, side * CELL_PX)
        consensus = Image.fromarray(region.consensus.astype(np.uint8))
        consensus.putpalette(palette)
        predicted = _map(results, region.slide_id).crop((x, y, x + side, y + side))
        disputed = Image.fromarray(region.consensus == UNLABELLED)
        left, middle, right = plots[3 * position : 3 * position + 3]
        _show(left, Image.fromarray(stained), classes.names[index], "bold")
        _show(middle, _masked(consensus, disputed), "Consensus")
        _show(right, _masked(predicted, disputed), "Model")
        _scale_bar(left, side * CELL_PX)
    _legend(figure, results, classes.names, {"no consensus": MASK_COLOR})
    caption = (
        "For each class, a square of Histo-Test that is rich in it: H&E, the "
        "raters' consensus, and the model. Cells that are disputed or unlabelled are black in both."
    )
    yield Picture(
        "regions", "Annotated regions (the paper's Figure 3)", caption, figure, format="png"
    )


def tissue_alone(picture: Image.Image, drawn: Image.Image) -> Image.Image:
    """Blanks what the map calls no tissue, since a name may be written on the glass."""
    tissue = Image.fromarray(np.asarray(drawn) != NOT_TISSUE).convert("L")
    mask = tissue.resize(picture.size, Image.Resampling.BOX)
    return Image.composite(picture, Image.new("RGB", picture.size, "white"), mask)


def _require_files(results: Results, paths: pd.Series) -> None:
    if not all((results.stage.inputs / path).exists() for path in paths):
        raise NotRun("the slides or their annotations are not on this machine")


def _open(results: Results, row: pd.Series) -> Slide:
    file = slide_file(row, results.stage.inputs)
    return Slide(file.path, file.mpp)


def _whole(slide: Slide) -> Image.Image:
    small = max(slide.width, slide.height) <= LARGEST_READ_PX
    return Image.fromarray(
        slide.read(0, 0, slide.width, slide.height) if small else slide.overview()
    )


def _map(results: Results, slide_id: str) -> Image.Image:
    """Its palette already holds the colours of the classes."""
    with Image.open(results.stage.output_of("map_slides") / "maps" / f"{slide_id}.png") as image:
        return image.copy()


def _masked(picture: Image.Image, mask: Image.Image) -> Image.Image:
    return Image.composite(Image.new("RGB", picture.size, MASK_COLOR), picture.convert("RGB"), mask)


def _show(axes: Axes, picture: Image.Image, title: str, weight: str = "normal") -> None:
    picture.thumbnail((PANEL_PX, PANEL_PX))
    axes.imshow(picture.convert("RGB"))
    axes.set_title(title, size=8, weight=weight)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)


def _scale_bar(axes: Axes, width_um: int) -> None:
    length_um = 10 ** math.floor(math.log10(width_um / 2))
    text = f"{length_um // 1000} mm" if length_um >= 1000 else f"{length_um} µm"
    ends = [0.04, 0.04 + length_um / width_um]
    axes.plot(ends, [0.04, 0.04], color="black", linewidth=2, transform=axes.transAxes)
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    axes.text(0.04, 0.08, text, size=6.5, bbox=backing, transform=axes.transAxes)


def _legend(figure: Figure, results: Results, known: list[str], further: dict[str, str]) -> None:
    colors = {name: class_color(i) for i, name in enumerate(results.classes.names) if name in known}
    patches = [Patch(facecolor=color, edgecolor=GREY) for color in (colors | further).values()]
    figure.legend(patches, list(colors | further), loc="outside lower center", ncols=5)
