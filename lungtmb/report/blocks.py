"""What a report is made of. A plain string is a paragraph."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import pandas as pd

from lungtmb.pipeline.stage import NotRun
from lungtmb.report.panels import Panels


@dataclass(frozen=True)
class Note:
    """A sentence that stands where a result is missing."""

    text: str


@dataclass(frozen=True)
class Table:
    """A table on the page, which is also saved as a CSV file."""

    name: str  # of its file
    title: str
    caption: str
    shown: pd.DataFrame  # as text, for the page
    values: pd.DataFrame  # unrounded, for the file


@dataclass(frozen=True)
class Picture:
    """A figure on the page, which is also saved as a file.

    Its `chart` is drawn only if the work store lacks it, so the arguments must hold the content, or
    a checksum, of all that it shows.
    """

    name: str  # of its file
    title: str
    caption: str
    chart: partial[Panels]
    values: pd.DataFrame | None = None  # what it draws, unless a table has that
    format: str = "svg"
    subtitle: str = ""  # what its file must say to stand alone, such as the threshold
    has_narrow: bool = False  # whether a phone gets `chart(narrow=True)`, not the plots stacked


@dataclass(frozen=True)
class Square:
    """A small square of a slide, which links to its place on a `Locator`."""

    number: int
    map: str  # the letter of that `Locator`
    facts: list[str]
    jpeg: bytes


@dataclass(frozen=True)
class Squares:
    """The squares that show one model or class, under a heading for each kind."""

    title: str
    by_kind: dict[str, list[Square]]


@dataclass(frozen=True)
class Locator:
    """A slide's map, with the places of its squares."""

    letter: str
    jpeg: bytes
    squares: dict[int, tuple[float, float, float]]  # by number: middle x, y and width, from 0 to 1


@dataclass(frozen=True)
class Locators:
    """The maps of all slides with a square, and the colour of each class on them."""

    slides: list[Locator]
    colors: dict[str, str]


@dataclass(frozen=True)
class Section:
    """Blocks under a heading. Inside another section, it is folded."""

    title: str
    blocks: list["Block"]


Block = str | Note | Table | Picture | Squares | Locators | Section


def every_block(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks in order, with each section's own in its place."""
    for block in blocks:
        yield from every_block(block.blocks) if isinstance(block, Section) else [block]


def not_run(title: str, reason: str) -> Note:
    """The note that a part of the study did not run, and why."""
    return Note(f"{title}: not run ({reason}).")


def attempt(title: str, blocks: Iterable[Block]) -> list[Block]:
    """The blocks, ending in a note if their generator meets an arm that did not run."""
    gathered: list[Block] = []
    try:
        for block in blocks:
            gathered.append(block)
    except NotRun as reason:
        gathered.append(not_run(title, str(reason)))
    return gathered


def folded(title: str, blocks: Iterable[Block]) -> Block:
    """A folded section of the blocks. A lone note is not worth a click, so it stays in sight."""
    gathered = attempt(title, blocks)
    if len(gathered) == 1 and isinstance(gathered[0], Note):
        return gathered[0]
    return Section(title, gathered)
