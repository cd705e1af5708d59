"""Clears what a killed run or a full disk left half written. `make repro` runs this first.

DVC rewrites these files in place, and refuses to start if one of them is cut short.
"""

import json
from pathlib import Path

from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from voluptuous import Invalid

from lungtmb.errors import InputError
from lungtmb.pipeline.files import SCRATCH_PATTERN, read_json
from lungtmb.pipeline.params import read_yaml

CONFLICT_MARK = b"\n<<<<<<< "


def recover(study: Path) -> None:
    """Removes the study's half-written files, and nothing that a finished stage made."""
    lock, readers_and_writers = study / "dvc.lock", study / ".dvc/tmp/rwlock"
    if lock.exists() and CONFLICT_MARK not in lock.read_bytes():
        try:
            COMPILED_LOCKFILE_SCHEMA(read_yaml(lock))
        except (InputError, Invalid):
            lock.unlink()
            print("dvc.lock was cut short. DVC restores the finished stages from its run cache.")
    if readers_and_writers.exists():
        try:
            read_json(readers_and_writers)
        except json.JSONDecodeError:
            readers_and_writers.unlink()
    for run in study.glob(".dvc/cache/runs/*/*"):
        for scratch in run.glob("*.tmp"):
            scratch.unlink()
        if not any(run.iterdir()):  # on which DVC would fail at every attempt
            run.rmdir()
    for folder in ("data/inventory", "metrics"):  # DVC itself empties the others
        for scratch in (study / folder).rglob(SCRATCH_PATTERN):
            scratch.unlink()


if __name__ == "__main__":
    recover(Path())
