"""A number in a workbook has two faces: its value, and what its format makes the sheet show."""

import re

_MOST_DIGITS = 15  # Excel turns any further ones into zeros
# Quoted or escaped text; padding, or a colour; any other character.
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|([_*].|\[[^$\]][^\]]*\])|(.)')
_SHOWN_AS_TYPED = "-+():$ "


class Formatted(str):
    """The value of a cell, which the sheet may show in another way."""

    value: object
    number_format: str


def cell_text(value: object, number_format: str) -> str:
    """A number, a date or a truth value as text, in full whatever its format hides."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    is_plain = isinstance(value, int | float) and abs(value) < 10**_MOST_DIGITS
    if isinstance(value, bool) or (is_plain and number_format.casefold() in {"general", "@"}):
        return str(value)
    text = Formatted(value)
    text.value, text.number_format = value, number_format
    return text


def as_shown(text: str) -> str:
    """An ID as the sheet shows it, such as P007 for 7. Raises ValueError if that is uncertain."""
    if not isinstance(text, Formatted):
        return text
    if not isinstance(text.value, int | float):
        change = "made this name a date or a time"
    elif abs(text.value) >= 10**_MOST_DIGITS:
        change = f"kept only {_MOST_DIGITS} digits of this name"
    elif text.value < 0 or not (shown := _formatted(text.value, text.number_format)):
        change = f"given this name the number format {text.number_format}"
    else:
        return shown
    raise ValueError(f"a spreadsheet has {change}: store the column as text, and type it again")


def _formatted(number: float, number_format: str) -> str | None:
    """None for a format that rounds the number, or does more than put text around its digits."""
    shown: list[str] = []
    whole: list[int] = []  # the places in `shown` of the digits before the point
    decimals: list[int] | None = None
    for quoted, escaped, _, mark in _FORMAT_PART.findall(number_format.split(";")[0]):
        if mark in {"0", "#"}:
            (whole if decimals is None else decimals).append(len(shown))
        elif mark == "." and decimals is None:
            decimals = []
        elif mark == "," and whole:  # a thousands mark is no part of a name
            continue
        elif mark not in _SHOWN_AS_TYPED:
            return None
        shown.append(quoted or escaped or mark.replace("#", ""))
    digits = f"{number:.{len(decimals or [])}f}"
    if not whole or float(digits) != number:
        return None
    before, _, after = digits.partition(".")
    for place, digit in zip(decimals or [], after.rstrip("0"), strict=False):
        shown[place] = digit
    for place in reversed(whole):  # the first place takes all the digits that are left
        taken = before if place == whole[0] else before[-1:]
        shown[place], before = taken or shown[place], before[:-1]
    return "".join(shown).strip()
