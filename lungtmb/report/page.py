"""Writes the page, and beside it each figure and table as a file."""

import base64
import re
from collections.abc import Callable
from pathlib import Path
from textwrap import fill, wrap
from typing import Any

import pandas as pd
from matplotlib.transforms import Transform, offset_copy

from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.report import paper
from lungtmb.report.blocks import Picture, Section, Table, every_block
from lungtmb.report.quoting import render, spreadsheet_cell
from lungtmb.report.wording import UNDEFINED, NamedTarget

TEMPLATES = Path(__file__).parent / "templates"
LONGEST_UNBROKEN_CELL = 24
LETTERS_PER_INCH = 15  # of a figure's text
NUMBERS = re.compile(r" \[(?:\d+%: )?\S+, \S+\]|\bp = ")  # not to be split between lines
# Without a date or a version in them, equal figures are equal files.
FORMATS: dict[str, tuple[str, Any]] = {
    "svg": ("image/svg+xml", {"Date": None, "Creator": None}),
    "png": ("image/png", {"Software": None}),
}


def write_report(sections: list[Section], source: str, target: NamedTarget, folder: Path) -> None:
    """Writes `report.html`, `figures/` and `tables/` into `folder`."""
    notice = ("SYNTHETIC DATA. " if source == SYNTHETIC else "") + "Research use only."
    images = {}
    for name in ("figures", "tables"):
        (folder / name).mkdir(exist_ok=True)
    for block in every_block(sections):
        if isinstance(block, Table | Picture) and block.values is not None:
            save_table(block.values, notice, folder / "tables" / f"{block.name}.csv")
        if isinstance(block, Picture):
            images[block.name] = _save_picture(block, notice, folder / "figures")
    filters: dict[str, Callable[..., Any]] = {
        "kind": lambda block: type(block).__name__,
        "style": _style,
        "unbroken": lambda text: NUMBERS.sub(lambda found: found[0].replace(" ", "\xa0"), text),
        "without_blank_columns": lambda shown: shown.loc[:, (shown != "").any()],
    }
    page = render(
        TEMPLATES / "report.html",
        filters,
        sections=sections,
        images=images,
        source=source,
        target=target,
        synthetic=source == SYNTHETIC,
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def save_table(values: pd.DataFrame, notice: str, path: Path) -> None:
    """Writes a table as CSV, with the notice in each row and no formula in any cell."""
    safe = values.astype(object).map(spreadsheet_cell).rename(columns=spreadsheet_cell)
    safe.assign(notice=notice).to_csv(path, index=False)


def _style(cell: str, heading: str) -> str:
    if heading.startswith(paper.HEADING):
        return "paper"
    if cell.startswith(f"{UNDEFINED}:"):
        return "undefined"
    return "short" if len(cell) <= LONGEST_UNBROKEN_CELL else "long"


def _save_picture(picture: Picture, notice: str, folder: Path) -> str:
    """Returns the file as a data URL."""
    media_type, metadata = FORMATS[picture.format]
    path = folder / f"{picture.name}.{picture.format}"
    _frame(picture, notice)
    picture.figure.savefig(path, dpi=150, metadata=metadata, bbox_inches="tight", pad_inches=0.04)
    return f"data:{media_type};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _frame(picture: Picture, notice: str) -> None:
    """Writes the title above the figure and the notice below, where neither can cover a plot."""
    figure = picture.figure
    letters = int(figure.get_figwidth() * LETTERS_PER_INCH)
    lines = wrap(picture.subtitle, letters)

    if figure.legends:  # or they would slide outwards with the file's edge, onto the notice
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for legend in figure.legends:
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)

    def at(points: float) -> Transform:
        return offset_copy(figure.transFigure, figure, y=points, units="points")

    title = fill(picture.title, int(0.75 * letters))
    above = at(9 + 11 * len(lines))
    figure.text(0.005, 1, title, size=10, weight="bold", va="bottom", transform=above)
    figure.text(0.005, 1, "\n".join(lines), va="bottom", transform=at(6))
    figure.text(0.995, 0, notice, size=7, color="#a33a00", ha="right", va="top", transform=at(-2))
