"""Pictures for checking by eye: tissue and attention. None shows a slide's label."""

import io
import math
import textwrap
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from lungtmb.slides.settings import PATCH_MM2
from lungtmb.slides.tissue.masks import Mask

if TYPE_CHECKING:
    from lungtmb.slides.embeddings.store import Embeddings

SHORTEST_PX, LONGEST_PX = 320, 1536  # of a picture's longer side
THUMBNAIL_PX, LINE_PX, FONT_PX = 192, 14, 11
CAPTION_LINES, CAPTION_LETTERS, LEGEND_LETTERS = 3, 26, 100
ENTRY_SIZE = THUMBNAIL_PX, THUMBNAIL_PX + CAPTION_LINES * LINE_PX
SHEET_SLIDES = 144
TISSUE_COLOR, MISSING_COLOR = "#009600", "#FF8C00"

ATTENTION_TILE_PX, LONGEST_ATTENTION_PX = 8, 2000
CLAM_DEFAULT_SIDE_PX = 256


def outlined(
    overview: Image.Image, tissue: Mask, missing: Mask, side_px: int | None = None
) -> Image.Image:
    """The overview with its tissue outlined in green, and damage filled in orange."""
    patches = max(tissue.shape)
    scale = (side_px or np.clip(patches, SHORTEST_PX, LONGEST_PX)) / patches
    height, width = (max(1, round(side * scale)) for side in tissue.shape)
    pixels = np.array(overview.resize((width, height), Image.Resampling.BILINEAR))
    inside, lost = (
        cv2.resize(mask * np.uint8(255), (width, height), interpolation=cv2.INTER_AREA)
        for mask in (tissue, missing)
    )
    contours, _ = cv2.findContours(
        (inside > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
    )
    cv2.drawContours(pixels, contours, -1, ImageColor.getrgb(TISSUE_COLOR))
    pixels[lost > 0] = ImageColor.getrgb(MISSING_COLOR)
    return Image.fromarray(pixels)


def tissue_alone(picture: Image.Image, tissue: Mask) -> Image.Image:
    """A whole slide's picture with all but its tissue blanked, since a name may be on the glass."""
    mask = Image.fromarray(tissue).convert("L").resize(picture.size, Image.Resampling.BOX)
    return Image.composite(picture, Image.new("RGB", picture.size, "white"), mask)


def legend(
    tissue_patches: int, missing_patches: int, unusable: str | None
) -> list[tuple[str, str]]:
    """The caption's lines for what `outlined` draws."""
    lines = [(unusable or f"{tissue_patches * PATCH_MM2:.2f} mm² of tissue", TISSUE_COLOR)]
    if missing_patches:
        lines.append((f"{missing_patches * PATCH_MM2:.3f} mm² damaged", MISSING_COLOR))
    return lines


def captioned(picture: Image.Image, lines: Sequence[tuple[str, str]]) -> Image.Image:
    """The picture with lines of text below it, each after a swatch of its colour."""
    lines = [(" ".join(text.split())[:LEGEND_LETTERS], color) for text, color in lines]
    width = max(picture.width, *(math.ceil(_font().getlength(text)) + 20 for text, _ in lines))
    page = Image.new("RGB", (width, picture.height + LINE_PX * len(lines) + 4), "white")
    page.paste(picture)
    draw = ImageDraw.Draw(page)
    for number, (text, color) in enumerate(lines):
        top = picture.height + 2 + number * LINE_PX
        draw.rectangle((3, top + 2, 12, top + 11), color)
        draw.text((16, top), text, "black", _font())
    return page


def thumbnail(overview: Image.Image, tissue: Mask, missing: Mask, name: str, remark: str) -> bytes:
    """A contact sheet's entry, as JPEG to save memory.

    It is drawn at its final size, as shrinking would erase the outlines.
    """
    entry = Image.new("RGB", ENTRY_SIZE, "white")
    small = outlined(overview, tissue, missing, THUMBNAIL_PX - 6)
    entry.paste(small, (3, THUMBNAIL_PX - small.height))
    lines = [*textwrap.wrap(name, CAPTION_LETTERS)[: CAPTION_LINES - 1], remark]
    for number, line in enumerate(lines):
        ImageDraw.Draw(entry).text((3, THUMBNAIL_PX + number * LINE_PX), line, "black", _font())
    entry.save(encoded := io.BytesIO(), "JPEG", quality=95, subsampling="4:4:4")
    return encoded.getvalue()


def save_contact_sheets(thumbnails: Sequence[bytes], title: str, folder: Path) -> None:
    """Writes the thumbnails to `contact_sheet.jpg`, then `contact_sheet_2.jpg` and so on."""
    starts = range(0, len(thumbnails), SHEET_SLIDES)
    for number, start in enumerate(starts, 1):
        heading = f"{title} Sheet {number} of {len(starts)}." if len(starts) > 1 else title
        name = f"contact_sheet_{number}.jpg" if number > 1 else "contact_sheet.jpg"
        save_jpeg(_contact_sheet(thumbnails[start : start + SHEET_SLIDES], heading), folder / name)


def save_jpeg(picture: Image.Image, path: Path) -> None:
    """Writes a picture as JPEG, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=85, subsampling="4:4:4")  # or thin outlines lose their colour


def tile_side(slide: "Embeddings") -> float:
    """The side of an encoder's tile, in the unit of its corners.

    As stated, or else the usual distance between neighbours, since CLAM states none.
    """
    if slide.side:
        return slide.side
    corners = np.unique(slide.corners(), axis=0)
    if len(corners) < 2:
        return CLAM_DEFAULT_SIDE_PX
    from scipy.spatial import KDTree  # slow to import, like Matplotlib, and seldom needed

    return float(np.median(KDTree(corners).query(corners, [2], p=np.inf)[0]))


def write_attention_map(path: Path, slide: "Embeddings", values: NDArray[np.floating]) -> None:
    """Writes a PNG of one value a tile, in viridis from 0 to 1, from the slide's top left.

    Tiles without coordinates give no file.
    """
    from matplotlib import colormaps

    corners, side = slide.corners().clip(0), tile_side(slide)
    if not len(corners):
        return
    scale = min(ATTENTION_TILE_PX / side, LONGEST_ATTENTION_PX / (corners.max() + side))
    starts = np.rint(corners * scale).astype(int)
    ends = np.maximum(np.rint((corners + side) * scale).astype(int), starts + 1)
    pixels = np.zeros((*ends.max(axis=0)[::-1], 4), np.uint8)
    colors = colormaps["viridis"](values, bytes=True)
    for tile in np.argsort(values):  # where tiles overlap, the highest shows
        (left, top), (right, bottom) = starts[tile], ends[tile]
        pixels[top:bottom, left:right] = colors[tile]
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)


def _contact_sheet(thumbnails: Sequence[bytes], title: str) -> Image.Image:
    columns = max(4, math.ceil(math.sqrt(len(thumbnails))))
    rows, (width, height) = math.ceil(len(thumbnails) / columns), ENTRY_SIZE
    title_px = 3 * LINE_PX
    sheet = Image.new("RGB", (columns * width, title_px + rows * height), "white")
    ImageDraw.Draw(sheet).text((3, LINE_PX // 2), title, "black", _font(2 * FONT_PX))
    for number, entry in enumerate(thumbnails):
        row, column = divmod(number, columns)
        sheet.paste(Image.open(io.BytesIO(entry)), (column * width, title_px + row * height))
    return sheet


@cache
def _font(size_px: int = FONT_PX) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, since Pillow's own lacks accents."""
    from matplotlib import get_data_path

    path = Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(path, size_px, layout_engine=ImageFont.Layout.BASIC)
