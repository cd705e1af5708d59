"""Runs a stage's tasks on a Dask cluster whose workers share the study's file system."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker

from lungtmb.errors import LungtmbError
from lungtmb.pipeline.code import CODE_ROOT, SOURCES
from lungtmb.pipeline.locations import SCHEDULER_VARIABLE, STAGE_VARIABLE, WORK_VARIABLE

CONNECT_TIMEOUT_S = 15
SHARED_VARIABLES = [
    *("DVC_ROOT", WORK_VARIABLE, STAGE_VARIABLE),
    *("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT"),
]
# A worker goes on running the code that it first loaded.
LIBRARY = [SOURCES[path] for path in sorted(SOURCES) if CODE_ROOT / "lungtmb" in path.parents]
LOADED_CODE = hashlib.sha256(b"".join(LIBRARY)).hexdigest()
# Tasks take turns: the working directory and GPU are the process's, Keras's precision a thread's.
_ONE_THREAD = ThreadPoolExecutor(1)


@dataclass(frozen=True)
class _AsInTheStage:
    """Calls a function on a worker, in the stage's folder and with its variables."""

    pickled: bytes
    folder: Path
    variables: dict[str, str]
    code: str
    batch: uuid.UUID  # as files may change between two batches of the same function

    def __call__(self, item: Any) -> Any:
        if self.code != LOADED_CODE:
            raise LungtmbError(
                "A Dask worker runs other code than this study. "
                "Start the workers afresh, with PYTHONPATH set to the study's folder."
            )
        if not self.folder.is_dir():
            raise LungtmbError(f"A Dask worker cannot see {self.folder}; share it under that path.")
        return _ONE_THREAD.submit(self._run, item).result()

    def _run(self, item: Any) -> Any:
        with chdir(self.folder):
            for name in [SCHEDULER_VARIABLE, *SHARED_VARIABLES]:
                os.environ.pop(name, None)
            os.environ.update(self.variables)
            return _unpickled(self.pickled, self.batch)(item)


@lru_cache(maxsize=1)
def _unpickled(pickled: bytes, _batch: uuid.UUID) -> Any:
    """Once a worker, because a function may bring networks that take long to load."""
    return cloudpickle.loads(pickled)


def portable(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    variables = {name: os.environ[name] for name in SHARED_VARIABLES if name in os.environ}
    pickled = cloudpickle.dumps(function)
    return _AsInTheStage(pickled, Path.cwd(), variables, LOADED_CODE, uuid.uuid4())


@contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LungtmbError(
            f"No Dask scheduler answers at {address}. Start it, or unset {SCHEDULER_VARIABLE}."
        ) from error
    with client:  # closing it cancels whatever is left
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}.")
        try:
            yield client.get_executor(pure=False)
        except KilledWorker as error:
            raise LungtmbError(
                "Dask workers keep dying on one task. Give them more memory, and run again."
            ) from error
