"""Clears what a killed run or a full disk left half written. `make repro` runs this first.

DVC rewrites these files in place, and refuses to start if one of them is cut short.
"""

import json
from itertools import chain
from pathlib import Path

import psutil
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
    if readers_and_writers.exists() and not _is_held(readers_and_writers):
        readers_and_writers.unlink()
    for run in study.glob(".dvc/cache/runs/*/*"):
        for scratch in run.glob("*.tmp"):
            scratch.unlink()
        if not any(run.iterdir()):  # on which DVC would fail at every attempt
            run.rmdir()
    for folder in ("data/inventory", "metrics"):  # DVC itself empties the others
        for scratch in (study / folder).rglob(SCRATCH_PATTERN):
            scratch.unlink()


def _is_held(readers_and_writers: Path) -> bool:
    """Whether a process in DVC's list of who uses which paths is still at work."""
    try:
        paths = read_json(readers_and_writers)
    except json.JSONDecodeError:
        return False
    holders = chain(paths.get("write", {}).values(), *paths.get("read", {}).values())
    return any(_is_running(holder["pid"], holder["cmd"]) for holder in holders)


def _is_running(pid: int, command: str) -> bool:
    """Whether the process with this number is running this command.

    DVC asks only whether the number exists. It does so while a killed process waits to be reaped,
    and when a restart has given it to another program.
    """
    try:
        running = " ".join(psutil.Process(pid).cmdline())
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
    return running.endswith(command.split(" ")[-1])  # the start varies with how DVC was called


if __name__ == "__main__":
    recover(Path())
