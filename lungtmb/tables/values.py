"""Numbers, levels and missing values as people and portals write them."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache

NOT_A_NUMBER = "expected a number"
MISSING = frozenset(
    {"", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "missing", "unk", "unknown"}
    | {"not applicable", "not available", "not evaluated", "not known", "not recorded"}
    | {"not reported", "not allowed to collect", "discrepancy", "not collected", "not documented"}
    | {"not specified", "not stated", "not provided", "unspecified", "unavailable", "no data"}
)
WRAPPING = "[]'-\N{EN DASH}\N{EM DASH} "  # Biotab's [Unknown], the GDC's '--
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def is_missing(text: str) -> bool:
    """Whether a cell is blank, or says that its value is unknown."""
    return text.strip().strip(WRAPPING).casefold() in MISSING


def words(text: str) -> str:
    """The text in lower case, with one space for each run of spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip(" .")


def plain(text: str) -> str:
    """What is left of a value without case and spacing. -1 is not 1, though 1.0 is."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\s_]|(?<=[a-z])-(?=[a-z])|(?<=\d)\.0$", "", text)


def translator(meanings: Mapping[str, object]) -> Callable[[str], str]:
    """A function that gives a cell its meaning, spelt as a cell, or leaves it as it is."""
    spelt = {plain(text): "" if means is None else str(means) for text, means in meanings.items()}
    meaning_of = cache(lambda text: spelt.get(plain(text)))
    return lambda text: text if (meaning := meaning_of(text)) is None else meaning


def parse_level(text: str) -> str:
    """A category's level, in lower case and with single spaces.

    One that a CSV file would give back as a number or a truth value starts with "level".
    """
    text = unicodedata.normalize("NFKC", text).casefold()
    text = re.sub(r"(?:[\s_]|(?<=[a-z])-(?=[a-z]))+", " ", text).strip()
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)
    is_word = text[:1].isalpha() and text not in {"true", "false", "inf", "infinity"}
    return text if is_word else f"level {text}"


def parse_number(text: str) -> float:
    """A finite number with a decimal point or comma. Raises ValueError, also for `1,234`."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise ValueError(
            f"the comma is ambiguous: write {text.replace(',', '')} or {text.replace(',', '.')}"
        )
    if not NUMBER.fullmatch(text) or not math.isfinite(number := float(text.replace(",", "."))):
        raise ValueError(NOT_A_NUMBER)
    return number
