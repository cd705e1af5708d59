"""Errors that a user can act on. They are shown as a message, without a traceback."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class LungtmbError(Exception):
    """Something that the user can put right."""


class InputError(LungtmbError):
    """Faults in tables, slides, annotations or parameters, all listed at once."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class DivergedError(LungtmbError):
    """Training produced a loss that is not a number."""


def some_of(items: Sequence[object], most: int = 4) -> str:
    """The first few items for a message, and the number of the others."""
    others = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + others


def each_or_all_faults(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Every item's result. One bad item does not hide the faults of the others."""
    results, problems = [], list[str]()
    for item in items:
        try:
            results.append(function(item))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return results
