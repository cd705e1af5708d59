"""The threads that decode. All slides share them, so that more slides take no more blocks."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from lungtmb.pipeline.parallel import MOST_THREADS, thread_count

Part = TypeVar("Part")

_pool = functools.cache(ThreadPoolExecutor)


def on_all_cores(work: Callable[[Part], None], parts: Iterable[Part]) -> None:
    """Raises the first error, once no part is running. `work` must not call this in turn."""
    pool = _pool(min(thread_count(), MOST_THREADS))
    futures = [pool.submit(work, part) for part in parts]
    try:
        for future in futures:
            future.result()
    finally:
        wait([future for future in futures if not future.cancel()])
