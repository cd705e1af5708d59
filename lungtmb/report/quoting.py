"""Keeps users' text as text, in a terminal, in Markdown, in HTML and in a spreadsheet."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """A line break or an escape code would act instead of showing."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def code(text: str) -> str:
    """A Markdown span, in which nothing can link, mention or format."""
    text = printable(text)
    ticks = more_backticks_than(text)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def more_backticks_than(text: str) -> str:
    return "`" + max(re.findall("`+", text), key=len, default="")


def markdown_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def spreadsheet_cell(value: object) -> object:
    """The apostrophe keeps a spreadsheet from running the text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" \n").startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def render(template: Path, filters: Mapping[str, Callable[..., Any]], **values: object) -> str:
    environment = Environment(
        loader=FileSystemLoader(template.parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    return environment.get_template(template.name).render(values)
