"""Lets `lungtmb plan` run the pipeline's own code without doing the costly work.

The setting travels in a variable, as it must reach the process of a stage and all its threads.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from lungtmb.errors import InputError

CHECKSUMS = "checksums"  # a kind of work, beside the kinds of the store's entries
UNREAD = "unread-"  # starts what stands in for a deferred checksum
VARIABLE = "LUNGTMB_PLAN_ALLOWS"
NOT_STORED = "Not in the work store: "


class NotStoredError(InputError):
    """Deferred work was needed. As with faults in the input, a stage lists all that it meets."""

    def __init__(self, kind: str) -> None:
        super().__init__(NOT_STORED + kind)


@contextmanager
def deferring(*, but: tuple[str, ...] = ()) -> Iterator[None]:
    """Defers all but some kinds of work, in this process and in those that it starts."""
    os.environ[VARIABLE] = " ".join(but)
    try:
        yield
    finally:
        del os.environ[VARIABLE]


def is_rehearsal() -> bool:
    """Whether a plan runs this code, which then leaves no record of having run."""
    return VARIABLE in os.environ


def is_deferred(kind: str) -> bool:
    """Whether work of this kind must be left undone. In a real run, none is."""
    return is_rehearsal() and kind not in os.environ[VARIABLE].split()


def deferred_work(output: str) -> Counter[str]:
    """How many entries of each kind a stage lacked, from what it printed."""
    lines = [line for line in output.splitlines() if line.startswith(NOT_STORED)]
    return Counter(line.removeprefix(NOT_STORED) for line in lines)
