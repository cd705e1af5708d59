"""Runs a stage's tasks on a Dask cluster whose workers share the study's file system."""

import asyncio
import logging
import os
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, Security, rpc

from lungtmb.errors import LungtmbError
from lungtmb.pipeline.code import adopt_script
from lungtmb.pipeline.locations import (
    ALLOW_CPU_VARIABLE,
    SCHEDULER_VARIABLE,
    STAGE_VARIABLE,
    WORK_VARIABLE,
)
from lungtmb.pipeline.sources import LIBRARY_DIGEST, running_script

CONNECT_TIMEOUT_S = 15
SHARED_VARIABLES = [
    *("DVC_ROOT", WORK_VARIABLE, STAGE_VARIABLE, ALLOW_CPU_VARIABLE),
    *("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTEROP_THREADS"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT"),
]
# A worker goes on running the modules that it first loaded.
OTHER_CODE = (
    "A Dask worker runs other code than this study. "
    "Start the workers afresh, with PYTHONPATH set to the study's folder."
)
# Tasks take turns: the working directory and GPU are the process's, Keras's precision a thread's.
ONE_THREAD = ThreadPoolExecutor(1)


@dataclass(frozen=True)
class _AsInTheStage:
    """Calls a function on a worker, in the stage's folder and with its variables."""

    pickled: bytes
    folder: Path
    variables: dict[str, str] = field(hash=False)
    library_digest: str
    script: dict[Path, bytes] = field(hash=False)  # its functions travel whole, even if edited
    batch: uuid.UUID  # as files may change between two batches of the same function

    def __call__(self, item: Any) -> Any:
        if self.library_digest != LIBRARY_DIGEST:
            raise LungtmbError(OTHER_CODE)
        if not self.folder.is_dir():
            raise LungtmbError(f"A Dask worker cannot see {self.folder}; share it under that path.")
        return ONE_THREAD.submit(self._run, item).result()

    def _run(self, item: Any) -> Any:
        with chdir(self.folder):
            for name in [SCHEDULER_VARIABLE, *SHARED_VARIABLES]:
                os.environ.pop(name, None)
            os.environ.update(self.variables)
            return _unpickled(self)(item)


@lru_cache(maxsize=1)
def _unpickled(task: _AsInTheStage) -> Any:
    """The function, loaded once a worker because it may bring networks that take long to load."""
    if not adopt_script(task.script):
        raise LungtmbError(OTHER_CODE)
    function = cloudpickle.loads(task.pickled)
    adopt_script(task.script)  # which notes the source of any module that has just been imported
    return function


def portable(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function` in a form that a worker runs as this process would."""
    variables = {name: os.environ[name] for name in SHARED_VARIABLES if name in os.environ}
    pickled = cloudpickle.dumps(function)
    return _AsInTheStage(
        pickled, Path.cwd(), variables, LIBRARY_DIGEST, running_script(), uuid.uuid4()
    )


@contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    """An executor on the cluster whose scheduler is at `address`."""
    # Dask would add tracebacks of its own to the messages below.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        asyncio.run(asyncio.wait_for(_greet_scheduler(address), CONNECT_TIMEOUT_S))
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LungtmbError(
            f"No Dask scheduler answers at {address}. Start one, and set {SCHEDULER_VARIABLE} to "
            "the tcp:// address that it prints (usually port 8786, and not the dashboard's 8787). "
            "Or unset it, to work on this machine."
        ) from error
    with client:  # closing it cancels whatever is left
        try:
            if not client.nthreads():
                print(f"Waiting for a worker to join {address}.")
            yield client.get_executor(pure=False)
        except KilledWorker as error:
            raise LungtmbError(
                "Dask workers keep dying on one task. Give them more memory, and run again."
            ) from error
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise LungtmbError(
                f"The Dask scheduler at {address} stopped answering. Start it and its workers, "
                "and run again: the work that was finished is kept."
            ) from error


async def _greet_scheduler(address: str) -> None:
    """Returns once a scheduler has answered. A `Client` would wait on any other port for ever."""
    async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
        if (await server.identity())["type"] != "Scheduler":
            raise ValueError("another part of Dask answers")
