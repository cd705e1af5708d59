"""The work store: costly results, found again by what they were made from.

Deleting the store costs only time.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from pydantic_core import to_json

from lungtmb.pipeline.code import code_digests
from lungtmb.pipeline.locations import work_folder


def cached(kind: str, key: object, compute: Callable[[Path], None]) -> Path:
    """The folder that `compute` fills, computed only if it is not in the store.

    `key` must hold every input and setting; the source code behind `compute` is added here.
    After an interruption `compute` gets its unfinished folder back, and may resume from it.
    """
    made_from = to_json((key, code_digests(compute.__module__)))
    entry = work_folder() / kind / hashlib.sha256(made_from).hexdigest()[:32]
    if entry.exists():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        if not entry.exists():  # another experiment may have finished it while we waited
            unfinished = entry.with_suffix(".partial")
            unfinished.mkdir(exist_ok=True)
            compute(unfinished)
            unfinished.rename(entry)
    return entry
