"""Progress display, and independent pieces of work spread over the processor's cores."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from rich.console import Console
from rich.progress import track

from lungtmb.errors import Item, Result, each_or_all_faults

LOG_INTERVAL_S = 20


def with_progress(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yields `items` under a bar in a terminal, or with an occasional line in a log."""
    console = Console(stderr=True, markup=False, highlight=False)
    if console.is_terminal:
        yield from track(items, description, total, console=console)
        return
    logged_at = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if done == total or time.monotonic() - logged_at > LOG_INTERVAL_S:
            console.print(f"{description}: {done}/{total}")
            logged_at = time.monotonic()


def map_with_progress(
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> list[Result]:
    """Results in the order of `items`. Bad input stops no other item, and is raised at the end."""
    # Threads suffice: codecs and TensorFlow release the GIL.
    executor = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
    try:
        futures = [executor.submit(function, item) for item in items]
        return each_or_all_faults(Future.result, with_progress(futures, len(items), description))
    finally:
        executor.shutdown(cancel_futures=True)
