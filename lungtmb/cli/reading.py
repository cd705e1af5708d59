"""The options that say how to read tables, which `cohort` and `predict` share."""

import re
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from lungtmb.errors import InputError
from lungtmb.tables.fields import CaseField, OtherField

if TYPE_CHECKING:
    from lungtmb.tables.settings import Reading

# The = of a value's own <= or >= divides nothing.
_VALUE = re.compile(r"([^:=]+):(.*[^\s_<>]\s*)=(.*)")


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} Repeatable.", rich_help_panel="Tables")


Column = Annotated[list[str] | None, _option("FIELD=NAME", "Your heading for a field.")]
Value = Annotated[
    list[str] | None,
    _option("FIELD:VALUE=MEANING", "What a value means, as in sex:1=male or stage:0=unknown."),
]
Worksheet = Annotated[list[str] | None, _option("NAME", "The worksheet to read.")]
Where = Annotated[
    list[str] | None, _option("COLUMN=VALUE", "Keep only such rows, and their cases.")
]


def reading_options(column: Column, value: Value, sheet: Worksheet, where: Where) -> "Reading":
    """Two conditions on one column are alternatives, and those on different ones must all hold."""
    from lungtmb.tables.settings import Reading

    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    conditions = defaultdict(list)
    for field, text, meaning in map(_field_value_and_meaning, value or []):
        meanings[field][text] = meaning
    for option in where or []:
        heading, _, text = map(str.strip, option.partition("="))
        if not (heading.strip("_") and text.strip("_")):
            raise InputError(f"--where {option}: expected COLUMN=VALUE")
        conditions[heading].append(text)
    columns = dict(map(_field_and_name, column or []))
    given = {"columns": columns, "values": dict(meanings), "where": dict(conditions)}
    return Reading.model_validate(given | {"sheet": sheet or None})


def _field_and_name(option: str) -> tuple[str, str]:
    field, _, name = map(str.strip, option.partition("="))
    if field not in get_args(CaseField) or not name:
        fields = ", ".join(get_args(CaseField))
        raise InputError(f"--column {option}: expected FIELD=NAME, with one of {fields}")
    return field, name


def _field_value_and_meaning(option: str) -> list[str]:
    fields = (*get_args(CaseField), *get_args(OtherField))
    match = _VALUE.fullmatch(option)
    if not match or not (match[1].strip() in fields or "." in match[1]):
        raise InputError(
            f"--value {option}: expected FIELD:VALUE=MEANING, with one of {', '.join(fields)}, "
            "or a declared feature such as genes.TP53"
        )
    return [part.strip() for part in match.groups()]
