"""Progress display, and independent pieces of work spread over cores or a cluster."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from lungtmb.errors import InputError, Item, Result, each_or_all_faults
from lungtmb.pipeline.locations import SCHEDULER_VARIABLE
from lungtmb.pipeline.timings import duration

THREADS_VARIABLE = "LUNGTMB_THREADS"
MOST_THREADS = 16
PARTS_AHEAD = 2 * MOST_THREADS
POOL_NAME = "shared pool"
LOG_INTERVAL_S = 20
BAR_INTERVAL_S = 0.25
PACE_INTERVALS = 30  # the time left follows the pace over this many intervals of the log

_pool = cache(ThreadPoolExecutor)
os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork
_SHOWING = threading.RLock()
_bars: list[Progress] = []  # the terminal's one display, while any work is shown in it


def with_progress(
    items: Iterable[Item], total: int, description: str, note: Callable[[], str] | None = None
) -> Iterator[Item]:
    """Yields `items` under a bar in a terminal, or with an occasional line in a log.

    Both give the time left, and what `note` returns, such as the latest loss. It is called only
    when it is shown, after an item has been dealt with.
    """
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    interval_s = BAR_INTERVAL_S if console.is_terminal else LOG_INTERVAL_S
    shown_at = time.monotonic()
    # Only the recent pace counts, since a resumed run finds its first items in the work store.
    marks = deque([(shown_at, 0)], PACE_INTERVALS)
    with _display(console, total, description) as show:
        for done, item in enumerate(items, start=1):
            yield item
            now = time.monotonic()
            if done == total or now - shown_at > interval_s:
                since, done_then = marks[0]
                left_s = (total - done) * (now - since) / (done - done_then)
                left = f"about {duration(left_s)} left" if done < total else ""
                show(done, ", ".join(filter(None, [f"{done}/{total}", note and note(), left])))
                shown_at = now
            if now - marks[-1][0] > LOG_INTERVAL_S:
                if not marks[0][1]:  # the start, with its compiling and its stored items
                    marks.clear()
                marks.append((now, done))


def map_with_progress(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    description: str,
    *,
    most_threads: int = MOST_THREADS,
    distributed: bool = False,
) -> list[Result]:
    """Results in the order of `items`. Bad input stops no other item, and is raised at the end.

    `distributed` work goes to the Dask cluster at $LUNGTMB_SCHEDULER, if that is set. It must
    pickle, and act only through its result and files.
    """
    if distributed and (address := os.environ.get(SCHEDULER_VARIABLE)):
        from lungtmb.pipeline.cluster import cluster_executor, portable

        function, pool = portable(function), cluster_executor(address)
    elif (threads := min(most_threads, thread_count())) > 1:
        pool = _thread_executor(threads)  # codecs and TensorFlow release the GIL
    else:  # in this thread, where Ctrl-C reaches a long task
        return each_or_all_faults(function, with_progress(items, len(items), description))
    with pool as executor:
        futures = [executor.submit(function, item) for item in items]
        return each_or_all_faults(Future.result, with_progress(futures, len(items), description))


def on_all_cores(work: Callable[[Item], None], parts: Sequence[Item]) -> None:
    """Calls `work` on each part, in threads. Raises the first error, once no part is running."""
    # A thread of the pool must not wait for the others, which may all be waiting too.
    in_turn = len(parts) == 1 or threading.current_thread().name.startswith(POOL_NAME)
    for _ in (map if in_turn else read_ahead)(work, parts):
        pass


def read_ahead(read: Callable[[Item], Result], parts: Iterable[Item]) -> Iterator[Result]:
    """What `read` gives for each part, in order, while threads read the next few."""
    pool, parts = _pool(min(thread_count(), MOST_THREADS), POOL_NAME), iter(parts)
    coming = deque(pool.submit(read, part) for part in islice(parts, PARTS_AHEAD))
    try:
        while coming:
            coming.extend(pool.submit(read, part) for part in islice(parts, 1))
            yield coming[0].result()
            coming.popleft()
    finally:
        wait([future for future in coming if not future.cancel()])


def core_count() -> int:
    """The cores that this job's affinity and cgroup quota allow."""
    from dask.system import cpu_count  # here, since small stages need not wait for Dask

    return int(cpu_count())


def thread_count() -> int:
    """$LUNGTMB_THREADS, or else `core_count`."""
    wanted = os.environ.get(THREADS_VARIABLE) or str(core_count())
    if not wanted.isdecimal() or not int(wanted):
        raise InputError(f"{THREADS_VARIABLE} must be a whole number above 0, not {wanted!r}.")
    return int(wanted)


@contextmanager
def _display(
    console: Console, total: int, description: str
) -> Iterator[Callable[[int, str], None]]:
    """A function that shows how many items are done, and a status."""
    if not console.is_terminal:
        yield lambda _, status: console.print(f"{description}: {status}")
        return
    name, text = (
        TextColumn(f"{{task.{x}}}", markup=False) for x in ("description", "fields[text]")
    )
    with _SHOWING:
        if not _bars:
            _bars.append(Progress(name, BarColumn(), text, console=console, transient=True))
        (bars,) = _bars
        task = bars.add_task(description, total=total, text=f"0/{total}")
        bars.start()
    try:
        yield lambda done, status: bars.update(task, completed=done, text=status)
    finally:
        with _SHOWING:
            last_state = bars.make_tasks_table(each for each in bars.tasks if each.id == task)
            bars.remove_task(task)
            if not bars.tasks:
                _bars.pop().stop()
            bars.console.print(last_state)


@contextmanager
def _thread_executor(threads: int) -> Iterator[Executor]:
    executor = ThreadPoolExecutor(threads)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


# A network uses every core or the whole GPU. A second thread only reads while the first computes.
map_inference = partial(map_with_progress, most_threads=2, distributed=True)


def map_training(
    function: Callable[[Item], Result], items: Sequence[Item], description: str, at_once: int = 1
) -> list[Result]:
    """`map_with_progress` for fits, of which this machine runs `at_once` side by side."""
    return map_with_progress(function, items, description, most_threads=at_once, distributed=True)
