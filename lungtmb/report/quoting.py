"""Keeps users' text as text, in a terminal, in Markdown, in HTML and in a spreadsheet."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """The text with line breaks and escape codes spelt out, so that they show and do not act."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def code(text: str) -> str:
    """The text as a Markdown span, in which nothing can link, mention or format."""
    text = printable(text)
    ticks = more_backticks_than(text)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def more_backticks_than(text: str) -> str:
    """A run of backticks that is longer than any in the text, and so can fence it."""
    return "`" + max(re.findall("`+", text), key=len, default="")


def markdown_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table, with any `|` in its cells escaped."""
    lines = [headings, ["---"] * len(headings), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def spreadsheet_cell(value: object) -> object:
    """The value, behind an apostrophe if a spreadsheet would run it as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" \n").startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def data_url(content: bytes, media_type: str) -> str:
    """A file's content as a URL, for a page that fetches nothing."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render(template: Path, filters: Mapping[str, Callable[..., Any]], **values: object) -> str:
    """The HTML of a Jinja template, with every value escaped."""
    environment = _environment(template.parent, tuple(filters.items()))
    return environment.get_template(template.name).render(values)


@lru_cache(maxsize=4)  # it keeps the compiled templates, for the page of each further case
def _environment(
    folder: Path, filters: tuple[tuple[str, Callable[..., Any]], ...]
) -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # which few callers need

    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    return environment
