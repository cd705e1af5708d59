"""Writes the page, and beside it each figure and table as a file."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
import PIL
from pydantic_core import to_json

from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.pipeline.store import cached
from lungtmb.report.blocks import Picture, Section, Table, every_block
from lungtmb.report.columns import parts, style
from lungtmb.report.panels import Drawing, Frame, wide_and_narrow
from lungtmb.report.quoting import data_url, render, spreadsheet_cell
from lungtmb.report.wording import NamedTarget

TEMPLATES = Path(__file__).parent / "templates"
NUMBERS = re.compile(r" \[(?:\d+%: )?\S+, \S+\]|\bp = ")  # not to be split between lines
MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png", "webp": "image/webp"}
FILTERS: dict[str, Callable[..., Any]] = {
    "kind": lambda block: type(block).__name__,
    "style": style,
    "parts": parts,
    "unbroken": lambda text: NUMBERS.sub(lambda found: found[0].replace(" ", "\xa0"), text),
    "data_url": data_url,
}


def write_report(
    sections: list[Section],
    source: str,
    target: NamedTarget,
    folder: Path,
    from_slides: bool = False,
    in_study: bool = False,
) -> None:
    """Writes `report.html`, `figures/` and `tables/` into `folder`.

    `from_slides` is whether any result comes from images, which the title then says.
    With `in_study`, figures are kept in the work store, and only those that changed are drawn.
    """
    notice = ("SYNTHETIC DATA. " if source == SYNTHETIC else "") + "Research use only."
    drawings = {}
    for name in ("figures", "tables"):
        (folder / name).mkdir(exist_ok=True)
    for block in every_block(sections):
        if isinstance(block, Table | Picture) and block.values is not None:
            save_table(block.values, notice, folder / "tables" / f"{block.name}.csv")
        if isinstance(block, Picture):
            drawn = drawings[block.name] = (_stored if in_study else _drawn)(block, notice)
            (folder / "figures" / f"{block.name}.{block.format}").write_bytes(drawn[0].content)
    page = render(
        TEMPLATES / "report.html",
        FILTERS,
        sections=sections,
        drawings=drawings,
        media_types=MEDIA_TYPES,
        source=source,
        target=target,
        synthetic=source == SYNTHETIC,
        from_slides=from_slides,
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def save_table(values: pd.DataFrame, notice: str, path: Path) -> None:
    """Writes a table as CSV, with the notice in each row and no formula in any cell."""
    safe = values.rename(columns=spreadsheet_cell)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype(object).map(spreadsheet_cell)
    safe.assign(notice=notice).to_csv(path, index=False)


def _drawn(picture: Picture, notice: str) -> list[Drawing]:
    narrow = partial(picture.chart, narrow=True) if picture.has_narrow else None
    frame = Frame(picture.title, picture.subtitle, notice)
    return wide_and_narrow(picture.chart, narrow, frame, picture.format)


def _stored(picture: Picture, notice: str) -> list[Drawing]:
    def draw(folder: Path) -> None:
        drawings = _drawn(picture, notice)
        for index, drawing in enumerate(drawings):
            (folder / str(index)).write_bytes(drawing.content)
        write_json(folder / "sizes.json", [(each.format, each.inches) for each in drawings])

    arguments = picture.chart.args, picture.chart.keywords
    shown = to_json(arguments, bytes_mode="hex", fallback=pd.DataFrame.to_csv)
    frame = picture.title, picture.subtitle, notice, picture.format, picture.has_narrow
    folder = cached("figures", (shown, frame, matplotlib.__version__, PIL.__version__), draw)
    sizes = enumerate(read_json(folder / "sizes.json"))
    return [Drawing((folder / str(index)).read_bytes(), *size) for index, size in sizes]
