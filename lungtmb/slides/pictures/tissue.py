"""Pictures for checking tissue by eye. They show the scan only, never a slide's label."""

import io
import math
import textwrap
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from lungtmb.slides.settings import CELL_MM2
from lungtmb.slides.tissue.masks import Mask

SHORTEST_PX, LONGEST_PX = 320, 1536  # of a picture's longer side
THUMBNAIL_PX, LINE_PX, FONT_PX = 192, 14, 11
CAPTION_LINES, CAPTION_LETTERS, LEGEND_LETTERS = 3, 26, 100
ENTRY_SIZE = THUMBNAIL_PX, THUMBNAIL_PX + CAPTION_LINES * LINE_PX
SHEET_SLIDES = 144
TISSUE_COLOR, MISSING_COLOR = "#009600", "#FF8C00"


def outlined(
    overview: Image.Image, tissue: Mask, missing: Mask, side_px: int | None = None
) -> Image.Image:
    """The tissue outlined in green, and damage filled in orange."""
    cells = max(tissue.shape)
    scale = (side_px or np.clip(cells, SHORTEST_PX, LONGEST_PX)) / cells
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


def legend(tissue_cells: int, missing_cells: int, unusable: str | None) -> list[tuple[str, str]]:
    """The caption's lines for what `outlined` draws."""
    lines = [(unusable or f"{tissue_cells * CELL_MM2:.2f} mm² of tissue", TISSUE_COLOR)]
    if missing_cells:
        lines.append((f"{missing_cells * CELL_MM2:.3f} mm² damaged", MISSING_COLOR))
    return lines


def captioned(picture: Image.Image, lines: Sequence[tuple[str, str]]) -> Image.Image:
    """Adds lines of text below, each after a swatch of its colour."""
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
    """A contact sheet's entry, as JPEG to save memory. Shrinking would erase the outlines."""
    entry = Image.new("RGB", ENTRY_SIZE, "white")
    small = outlined(overview, tissue, missing, THUMBNAIL_PX - 6)
    entry.paste(small, (3, THUMBNAIL_PX - small.height))
    lines = [*textwrap.wrap(name, CAPTION_LETTERS)[: CAPTION_LINES - 1], remark]
    for number, line in enumerate(lines):
        ImageDraw.Draw(entry).text((3, THUMBNAIL_PX + number * LINE_PX), line, "black", _font())
    entry.save(encoded := io.BytesIO(), "JPEG", quality=95, subsampling="4:4:4")
    return encoded.getvalue()


def save_contact_sheets(thumbnails: Sequence[bytes], title: str, folder: Path) -> None:
    """`contact_sheet.jpg`, then `contact_sheet_2.jpg` and so on."""
    starts = range(0, len(thumbnails), SHEET_SLIDES)
    for number, start in enumerate(starts, 1):
        heading = f"{title} Sheet {number} of {len(starts)}." if len(starts) > 1 else title
        name = f"contact_sheet_{number}.jpg" if number > 1 else "contact_sheet.jpg"
        save_jpeg(_contact_sheet(thumbnails[start : start + SHEET_SLIDES], heading), folder / name)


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


def save_jpeg(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=85, subsampling="4:4:4")  # or thin outlines lose their colour


@cache
def _font(size_px: int = FONT_PX) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, found without the slow import. Pillow's own lacks accents."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    path = Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(path, size_px, layout_engine=ImageFont.Layout.BASIC)
