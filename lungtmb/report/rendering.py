"""Keeps a user's text from running as code, in every HTML page and spreadsheet."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def spreadsheet_cell(value: object) -> object:
    """The apostrophe keeps a spreadsheet from running the text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" \n").startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value
