"""Names that differ only in how somebody typed them, or a spreadsheet saved them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable

from lungtmb.errors import InputError
from lungtmb.tables.faults import capped


def composed(name: str) -> str:
    """macOS stores a letter and its accent apart."""
    return unicodedata.normalize("NFC", name)


def loose_id(case_id: str) -> str:
    return re.sub(r"^0+|\.0$", "", case_id.casefold())


def loose_name(name: str) -> str:
    """For a site or a source. A mark between digits stays, since 1.1 is not 11."""
    return re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)", "", loose_id(unicodedata.normalize("NFKC", name)))


def lookalikes(
    names: Iterable[str], known: Collection[str], loosely: Callable[[str], str] = loose_id
) -> dict[str, str]:
    """Each unknown name that is a known one, or another of `names`, but for its spelling."""
    spelling = {loosely(name): name for name in sorted(known)}
    return {
        name: first
        for name in names
        if name not in known and (first := spelling.setdefault(loosely(name), name)) != name
    }


def refuse_respelt_cases(file_name: str, cases: Iterable[str], known: Collection[str]) -> None:
    if respelt := lookalikes(cases, known).items():
        raise InputError(
            *capped(
                f"{file_name}: case {a!r} looks like {b!r}; spell them alike" for a, b in respelt
            )
        )
