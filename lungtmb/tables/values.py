"""Numbers and missing values as people and portals write them."""

import math
import re

_MISSING = frozenset(
    {"", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "missing", "unk", "unknown"}
    | {"not applicable", "not available", "not evaluated", "not known", "not recorded"}
    | {"not reported", "not allowed to collect", "discrepancy"}
)
_WRAPPING = "[]'-\N{EN DASH}\N{EM DASH} "  # Biotab's [Unknown], the GDC's '--
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def is_missing(text: str) -> bool:
    return text.strip().strip(_WRAPPING).casefold() in _MISSING


def parse_number(text: str) -> float:
    """A finite number with a decimal point or comma. Raises ValueError, also for `1,234`."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise ValueError(
            f"the comma is ambiguous: write {text.replace(',', '')} or {text.replace(',', '.')}"
        )
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text.replace(",", "."))):
        raise ValueError("expected a number")
    return number
