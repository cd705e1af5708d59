"""Pictures of slides beside the models' maps, and the choice of which to show.

Slides go by letters, so that the report names none.
"""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import ascii_uppercase
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from PIL import Image
from scipy.ndimage import uniform_filter

from lungtmb.cohort.settings import EMBEDDINGS
from lungtmb.models.embeddings.model import encoder_model
from lungtmb.pipeline.stage import NotRun
from lungtmb.report.blocks import Block, Picture
from lungtmb.report.panels import GREY, SMALL_POINTS, Panels
from lungtmb.report.results import Results
from lungtmb.slides.annotations.labels import (
    UNLABELLED,
    Labels,
    annotated_classes,
    annotated_slides,
    unanimous,
)
from lungtmb.slides.drawing import tissue_alone
from lungtmb.slides.reading.reader import LARGEST_READ_PX, Slide
from lungtmb.slides.settings import NOT_TISSUE, PATCH_PX, ClassSettings, class_color, palette_bytes

SLIDES_SHOWN = 4
PANEL_PX = 480
SLIDE_INCHES, REGION_INCHES = 1.76, 1.15  # four and six in a row
ATTENTION_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)  # in the legend
MASK_COLOR = "#000000"
REGION_PATCHES = 125  # 1 mm
SEARCH_STRIDE = 4  # in patches; a whole slide has millions


@dataclass(frozen=True)
class Region:
    """A square of a slide, with the class that all raters gave each of its patches."""

    slide_id: str
    top: int  # in patches
    left: int
    consensus: Labels


def slide_maps(results: Results) -> Iterator[Block]:
    """The figure of a few slides, each beside its pattern map."""
    patches = results.table("map_slides", "cells").set_index("slide_id")
    slides = results.table("split", "slides").set_index("slide_id")
    cases = results.table("features", "cases")
    held_out = slides.case_id.isin(cases.case_id[cases.held_out])
    chosen = varied_slides(
        patches[held_out[patches.index]] if held_out.any() else patches, SLIDES_SHOWN
    )
    if not chosen:
        raise NotRun("no slide holds tissue")
    _require_files(results, slides.path[chosen])
    colors = results.mapped_colors | {"no tissue": "white"}
    maps, inputs = _maps(results, chosen), results.stage.inputs
    chart = partial(
        _slides_beside_maps, slides.loc[chosen, ["path", "md5", "mpp"]], inputs, maps, colors
    )
    caption = (
        f"{'Held-out' if held_out.any() else 'Development'} slides, chosen for variety of "
        "predicted classes. All but the tissue is blanked. Each 8 µm patch has the colour of its "
        "most probable class. As the paper's Figure 2."
    )
    title = "Slides and their predicted tissue patterns"
    yield Picture("slide_maps", title, caption, chart, format="png")


def region_panels(results: Results) -> Iterator[Block]:
    """The figure of one annotated region for each class: H&E, consensus and the model's map."""
    if not any(source["cells"] for source in results.metrics("histology").values()):
        raise NotRun("the raters agree on no patch")
    rows = results.table("split", "histo_test")
    _require_files(results, pd.concat([rows.path, rows.annotation_path]))
    maps = _maps(results, rows.slide_id.unique())
    chart = partial(_regions_beside_maps, rows, results.stage.inputs, maps, results.classes)
    caption = (
        "For each class, a square of Histo-Test that is rich in it: H&E, the "
        "raters' consensus, and the model. Disputed or unlabelled patches are black in both. "
        "As the paper's Figure 3."
    )
    title = "Annotated regions and their predicted patterns"
    yield Picture("regions", title, caption, chart, format="png")


def attention_maps(results: Results, encoder: str) -> Iterator[Block]:
    """The figure of a few slides' attention, from the model on an encoder's embeddings."""
    model = encoder_model(encoder)
    folder = results.stage.output_of(model.findings_in) / "maps"
    slides = model.slide_rows(results.stage, "slides.csv")
    untrained_first = slides.sort_values("weak_fold", na_position="first", kind="stable")
    files = [folder / f"{slide_id}.png" for slide_id in untrained_first.slide_id]
    files = [file for file in files if file.exists()][:SLIDES_SHOWN]
    if not files:
        raise NotRun("the files of embeddings do not give their tiles' positions")
    chart = partial(_attention_panels, [file.read_bytes() for file in files])
    caption = (
        "The weight of each embedded tile in its case's score, by networks that never saw the "
        "case. 0.5 is an even share, and 0.9 is nine times that. A heavy tile may speak for "
        "either class. These are the first slides of the list, whatever their results."
    )
    name = "attention_maps" if encoder == EMBEDDINGS else f"attention_maps_{encoder}"
    yield Picture(name, f"Attention maps of {model.title}", caption, chart, format="png")


def varied_slides(patches: pd.DataFrame, count: int) -> list[str]:
    """The IDs of up to `count` slides, each the richest in what the earlier ones lack.

    `patches` has a row for each slide, with its number of patches of each class.
    """
    shares = patches.div(patches.sum(axis=1), axis=0).dropna()
    chosen: list[str] = []
    for _ in range(min(count, len(shares))):
        variety = np.sqrt(shares.drop(chosen) + shares.loc[chosen].sum()).sum(axis=1)
        chosen.append(variety.idxmax())
    return chosen


def richest_regions(slides: Iterable[tuple[str, Labels]]) -> dict[int, Region]:
    """For each class a square rich in its consensus patches, preferring slides not yet shown."""
    candidates: dict[int, list[Region]] = defaultdict(list)
    for slide_id, consensus in slides:
        for index in annotated_classes([consensus]):
            candidates[index].append(_richest_square(slide_id, consensus, index))
    chosen: dict[int, Region] = {}
    for index, regions in sorted(candidates.items()):
        shown = Counter(region.slide_id for region in chosen.values())
        worth = [np.sum(each.consensus == index) / 4 ** shown[each.slide_id] for each in regions]
        chosen[index] = regions[np.argmax(worth)]
    return chosen


def _require_files(results: Results, paths: pd.Series) -> None:
    if not all((results.stage.inputs / path).exists() for path in paths):
        raise NotRun("the slides or their annotations are not on this machine")


def _maps(results: Results, slide_ids: Iterable[str]) -> dict[str, bytes]:
    """The PNG file of each slide's map, whose palette holds the colours of the classes."""
    folder = results.stage.output_of("map_slides") / "maps"
    return {slide_id: (folder / f"{slide_id}.png").read_bytes() for slide_id in slide_ids}


def _slides_beside_maps(
    rows: pd.DataFrame, inputs: Path, maps: Mapping[str, bytes], colors: Mapping[str, str]
) -> Panels:
    panels = _picture_panels(2 * len(rows), 4, SLIDE_INCHES, colors)
    for index, row in enumerate(rows.itertuples()):
        slide, drawn = Slide(inputs / row.path, row.mpp), Image.open(io.BytesIO(maps[row.Index]))
        is_small = max(slide.width, slide.height) <= LARGEST_READ_PX
        whole = slide.read(0, 0, slide.width, slide.height) if is_small else slide.overview()
        tissue = tissue_alone(Image.fromarray(whole), np.asarray(drawn) != NOT_TISSUE)
        left, right = panels.plots[2 * index : 2 * index + 2]
        _show(left, tissue, f"Slide {ascii_uppercase[index]}", "bold")
        _scale_bar(left, slide.width)
        _show(right, drawn, "Model")
    return panels


def _regions_beside_maps(
    rows: pd.DataFrame, inputs: Path, maps: Mapping[str, bytes], classes: ClassSettings
) -> Panels:
    slides = annotated_slides(rows, inputs, classes)
    regions = richest_regions((slide.slide_id, unanimous(slide.raters)) for slide in slides)
    colors = {name: class_color(index) for index, name in enumerate(classes.names)}
    panels = _picture_panels(
        3 * len(regions), 6, REGION_INCHES, colors | {"no consensus": MASK_COLOR}
    )
    for position, (index, region) in enumerate(regions.items()):
        row = rows[rows.slide_id == region.slide_id].iloc[0]
        x, y, side = region.left, region.top, len(region.consensus)
        square_um = (PATCH_PX * patches for patches in (x, y, side, side))
        stained = Slide(inputs / row.path, row.mpp).read(*square_um)
        consensus = Image.fromarray(region.consensus.astype(np.uint8))
        consensus.putpalette(palette_bytes(colors.values()))
        predicted = Image.open(io.BytesIO(maps[region.slide_id])).crop((x, y, x + side, y + side))
        disputed = Image.fromarray(region.consensus == UNLABELLED)
        left, middle, right = panels.plots[3 * position : 3 * position + 3]
        _show(left, Image.fromarray(stained), fill(classes.names[index], 16), "bold")
        _show(middle, _masked(consensus, disputed), "Consensus")
        _show(right, _masked(predicted, disputed), "Model")
        _scale_bar(left, side * PATCH_PX)
    return panels


def _attention_panels(maps: list[bytes]) -> Panels:
    panels = Panels(len(maps), SLIDES_SHOWN, SLIDE_INCHES, SLIDE_INCHES)
    for letter, png, axes in zip(ascii_uppercase, maps, panels.plots, strict=False):
        axes.imshow(Image.open(io.BytesIO(png)), interpolation="nearest")
        axes.set_title(f"Slide {letter}", size=SMALL_POINTS, weight="bold")
        axes.set_axis_off()
    for level in ATTENTION_LEVELS:
        panels.legend[str(level)] = Patch(facecolor=colormaps["viridis"](level))
    return panels


def _picture_panels(count: int, per_row: int, inches: float, colors: Mapping[str, str]) -> Panels:
    panels = Panels(count, per_row, inches, inches)
    panels.legend |= {
        name: Patch(facecolor=color, edgecolor=GREY) for name, color in colors.items()
    }
    return panels


def _masked(picture: Image.Image, mask: Image.Image) -> Image.Image:
    return Image.composite(Image.new("RGB", picture.size, MASK_COLOR), picture.convert("RGB"), mask)


def _show(axes: Axes, picture: Image.Image, title: str, weight: str = "normal") -> None:
    picture.thumbnail((PANEL_PX, PANEL_PX))
    axes.imshow(picture.convert("RGB"))
    axes.set_title(title, size=SMALL_POINTS, weight=weight)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)


def _scale_bar(axes: Axes, width_um: int) -> None:
    length_um = 10 ** math.floor(math.log10(width_um / 2))
    text = f"{length_um // 1000} mm" if length_um >= 1000 else f"{length_um} µm"
    ends = [0.04, 0.04 + length_um / width_um]
    axes.plot(ends, [0.04, 0.04], color="black", linewidth=2, transform=axes.transAxes)
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    axes.text(0.04, 0.08, text, size=SMALL_POINTS, bbox=backing, transform=axes.transAxes)


def _richest_square(slide_id: str, consensus: Labels, index: int) -> Region:
    side = min(REGION_PATCHES, *consensus.shape)
    stride = SEARCH_STRIDE if index in consensus[::SEARCH_STRIDE, ::SEARCH_STRIDE] else 1
    coarse = consensus[::stride, ::stride]
    # Other labels count a little, which draws the square onto the annotated area.
    worth = ((coarse == index) + 0.01 * (coarse != UNLABELLED)).astype(np.float32)
    means = uniform_filter(worth, max(side // stride, 1), mode="constant")
    centre = stride * np.array(np.unravel_index(means.argmax(), means.shape))
    top, left = np.clip(centre - side // 2, 0, np.array(consensus.shape) - side).tolist()
    return Region(slide_id, top, left, consensus[top : top + side, left : left + side].copy())
