"""Measures the time and memory that a piece of work takes."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import get_context
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lungtmb.errors import LungtmbError
from lungtmb.pipeline.process import tune_process
from lungtmb.pipeline.timings import BYTES_PER_RSS_UNIT

Result = TypeVar("Result")
Cost = NDArray[np.float64]  # seconds on the clock, and seconds of CPU; costs add up and scale
Figures = dict[str, Any]  # costs and sizes, by name

GB = 1e9
ENOUGH_SECONDS = 2  # of one kind of work, for a steady rate
KILLED = "The system killed it, which nearly always means that memory ran out."


class Measured(NamedTuple, Generic[Result]):
    """What a process gave, and what it took."""

    result: Result
    cost: Cost
    peak_gb: float


@contextmanager
def timed() -> Iterator[Cost]:
    """A cost that, after the block, is that of the block and of the processes that it ended."""
    cost = np.zeros(2)
    before = _clocks()
    yield cost
    cost += _clocks() - before


def repeated(work: Callable[..., object], *arguments: Any) -> Cost:
    """The cost of one call."""
    calls, deadline = 0, time.monotonic() + ENOUGH_SECONDS
    with timed() as cost:
        while time.monotonic() < deadline:
            work(*arguments)
            calls += 1
    return cost / calls


def run_module(*arguments: str) -> Measured[tuple[bool, str]]:
    """Runs `python -m`, and gives whether it succeeded and all that it printed."""
    command = [sys.executable, "-m", *arguments]
    with (
        timed() as cost,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process,
    ):
        output = process.stdout.read().decode(errors="replace") if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    result = not status, KILLED if os.WIFSIGNALED(status) else output.strip()
    return Measured(result, cost, usage.ru_maxrss * BYTES_PER_RSS_UNIT / GB)


def run_apart(work: Callable[..., Result], *arguments: Any) -> Measured[Result]:
    """Calls `work` in a new process, which has a peak of its own and may run out of memory.

    The cost is only that of starting and ending the process, as `work` times its own parts.
    """
    try:
        with timed() as whole, ProcessPoolExecutor(1, get_context("spawn"), tune_process) as pool:
            done = pool.submit(_measured, work, *arguments).result()
    except BrokenProcessPool as error:
        raise LungtmbError(KILLED) from error
    return done._replace(cost=whole - done.cost)


def _measured(work: Callable[..., Result], *arguments: Any) -> Measured[Result]:
    with timed() as cost:
        result = work(*arguments)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_RSS_UNIT
    return Measured(result, cost, peak_bytes / GB)


def _clocks() -> Cost:
    times = os.times()
    cpu = time.process_time() + times.children_user + times.children_system
    return np.array([time.perf_counter(), cpu])
