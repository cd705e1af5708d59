"""The work store: costly results, found again by what they were made from.

Deleting the store costs only time. Every stage loads this module, so libraries are imported late.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lungtmb.pipeline.code import code_digest
from lungtmb.pipeline.deferring import NotStoredError, is_deferred, is_rehearsal
from lungtmb.pipeline.files import flush
from lungtmb.pipeline.locations import STAGE_VARIABLE, WORK_VARIABLE, local_folder, work_folder

USES_FOLDER = "uses"  # for each stage, an empty file for every entry that its last run asked for
QUIET_WAIT_S = 2
FLUSHING_THREADS = 16  # they only wait, and the file system serves them in one go

_temporary_stores: set[Path] = set()


def cached(
    kind: str, key: object, compute: Callable[[Path], None], store: Path | None = None
) -> Path:
    """The folder that `compute` fills, computed only if it is not in the store.

    `key` must hold every setting, and a digest of the content of every input. The code behind
    `compute` is added here. After an interruption `compute` gets its unfinished folder back, and
    may resume from it. `store` is the study's own unless another is given.
    """
    from pydantic_core import to_json

    store = store or work_folder()
    is_lasting = not any(map(store.is_relative_to, [*_temporary_stores]))
    # Within one run the code cannot change, so a function's name is enough to tell it by.
    name = None if is_lasting else getattr(compute, "__qualname__", None)
    made_from = to_json((key, name or code_digest(compute)))
    entry = store / kind / hashlib.sha256(made_from).hexdigest()[:32]
    if (stage := os.environ.get(STAGE_VARIABLE)) and entry.parents[1] == work_folder():
        _note_use(stage, f"{kind}.{entry.name}")
    if entry.exists():
        return entry
    if is_deferred(kind):
        raise NotStoredError(kind)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with _locked(entry):
        if not entry.exists():  # another experiment may have finished it while we waited
            unfinished = entry.with_suffix(".partial")
            unfinished.mkdir(exist_ok=True)
            compute(unfinished)
            if is_lasting:  # or a power cut could leave damaged files in a finished result
                with ThreadPoolExecutor(FLUSHING_THREADS) as threads:
                    list(threads.map(flush, [*unfinished.rglob("*"), unfinished]))
            unfinished.rename(entry)
    return entry


@contextmanager
def temporary_store(folder: Path) -> Iterator[None]:
    """A context in which `folder` is a store for this run alone: emptied before and after."""
    shutil.rmtree(folder, ignore_errors=True)
    _temporary_stores.add(folder)
    try:
        yield
    finally:
        _temporary_stores.discard(folder)
        # A disk can take milliseconds to free each of a slide's thousands of tiles.
        with ThreadPoolExecutor(FLUSHING_THREADS) as threads:
            for tile in folder.rglob("*.jpg"):
                threads.submit(tile.unlink)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def recording_uses(stage: str) -> Iterator[None]:
    """Notes which entries a stage uses. If it finishes, those replace its earlier claims."""
    if is_rehearsal():  # or a plan would take the place of the latest experiment
        yield
        return
    claimant = _claimant(stage)
    start = _note_use(claimant, "start")
    started_ns = start.stat().st_mtime_ns  # by the file system's clock, which workers share
    os.environ[STAGE_VARIABLE] = claimant
    try:
        yield
    finally:
        del os.environ[STAGE_VARIABLE]
    for use in start.parent.iterdir():
        with suppress(FileNotFoundError):  # another experiment got there first
            if use.stat().st_mtime_ns < started_ns:
                use.unlink()


@contextmanager
def _locked(entry: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(entry.with_suffix(".lock"))
    try:
        held = lock.acquire(QUIET_WAIT_S)
    except Timeout:
        print(f"Waiting for another run, which is computing {entry}.", file=sys.stderr)
        held = lock.acquire()
    with held:
        yield


def _claimant(stage: str) -> str:
    """The name under which a stage claims entries, unlike that of any other study or copy."""
    study = local_folder().parent.resolve()
    if os.environ.get(WORK_VARIABLE):  # which several studies may share
        stage += f".{hashlib.sha256(bytes(study)).hexdigest()[:8]}"
    return stage if study == Path.cwd() else f"{stage}.experiment"


def _note_use(stage: str, name: str) -> Path:
    use = work_folder() / USES_FOLDER / stage / name
    use.parent.mkdir(parents=True, exist_ok=True)
    use.touch()
    return use


@dataclass(frozen=True)
class Entry:
    """One result in the work store, finished or not."""

    folder: Path
    size_bytes: int
    in_use: bool  # by the last finished run of some stage, or by a run since

    @property
    def kind(self) -> str:
        """What it holds, such as `tiles` or `maps`."""
        return self.folder.parent.name


def list_entries(store: Path) -> list[Entry]:
    """Every entry of a work store, with its size."""
    used = {use.name for use in store.glob(f"{USES_FOLDER}/*/*")}
    return [
        Entry(folder, _size_bytes(folder), _use_name(folder) in used)
        for folder in sorted(store.glob(f"*/{'[0-9a-f]' * 32}*"))
        if folder.is_dir()
    ]


def remove(entry: Entry) -> bool:
    """Deletes an entry. Returns False if it is being computed, or a run has just asked for it."""
    from filelock import FileLock, Timeout

    if any(entry.folder.parents[1].glob(f"{USES_FOLDER}/*/{_use_name(entry.folder)}")):
        return False
    try:
        with FileLock(entry.folder.with_suffix(".lock"), blocking=False):
            # Half a folder must pass neither for a result nor for work to resume.
            shutil.rmtree(entry.folder.rename(entry.folder.with_suffix(".removed")))
    except Timeout:
        return False
    return True


def _use_name(folder: Path) -> str:
    return f"{folder.parent.name}.{folder.stem}"


def _size_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a running stage has moved it
                total += Path(parent, name).stat().st_size
    return total
