"""Names for output files, from whatever cases and slides are called."""

import hashlib
import re
from collections.abc import Iterable
from itertools import count

LONGEST_NAME = 80
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def safe_name(text: str) -> str:
    """`text` if every file system takes it; otherwise its plain letters and a digest of it."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[:LONGEST_NAME].strip(".-")
    if plain == text and plain and not WINDOWS_DEVICE.fullmatch(plain):
        return plain
    return f"{plain.replace('.', '_')}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers the repeats, counting those that differ only in capitals."""
    taken: dict[str, str] = {}
    for name in names:
        choices = (f"{name}_{number}" if number > 1 else name for number in count(1))
        free = next(choice for choice in choices if choice.casefold() not in taken)
        taken[free.casefold()] = free
    return list(taken.values())
