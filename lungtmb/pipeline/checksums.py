"""MD5s of input files, remembered in the work store so that each file is read once."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from lungtmb.errors import InputError
from lungtmb.pipeline.deferring import CHECKSUMS, UNREAD, is_deferred
from lungtmb.pipeline.files import file_md5
from lungtmb.pipeline.locations import work_folder
from lungtmb.pipeline.parallel import map_with_progress

# A line is added for each file, so a killed pass over hundreds of gigabytes keeps its work.
JOURNAL_FILE = "md5.txt"
JOURNAL_ENTRY = re.compile(r"^(.+) ([0-9a-f]{32})$", re.MULTILINE)


def remembered_md5s(paths: list[Path], store: Path | None = None) -> dict[Path, str]:
    """Each file's MD5. `store` remembers them, and is the study's own unless another is given."""
    memory, stamps = dict(_journal(store)), {path: _stamp(path) for path in paths}

    def remember(path: Path) -> None:
        try:
            memory[stamps[path]] = file_md5(path)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error
        _record(stamps[path], memory[stamps[path]], store)

    if is_deferred(CHECKSUMS):
        return {p: memory.get(s) or UNREAD + s.replace(" ", "-") + "." for p, s in stamps.items()}
    if unread := [path for path in paths if stamps[path] not in memory]:
        map_with_progress(remember, unread, "Checksums")
    return {path: memory[stamp] for path, stamp in stamps.items()}


def remember_md5(path: Path, md5: str) -> None:
    """Notes the MD5 of a file that the caller has just hashed."""
    _record(_stamp(path), md5, None)


def joined_md5(digests: Iterable[str]) -> str:
    """One digest for a slide that spans several files, whichever of them names it."""
    first, *others = sorted(digests)
    if not others:
        return first
    return hashlib.md5("".join([first, *others]).encode(), usedforsecurity=False).hexdigest()


def confirm_unchanged(
    path: Path, md5: str, companions: Sequence[Path] = (), store: Path | None = None
) -> None:
    """Raises `InputError` if a file no longer has the MD5 that the inventory found.

    What was read from it would otherwise be stored as the old file's result.
    """
    memory = _journal(store)
    if not companions and md5 not in memory.values():  # no inventory: it was hashed just now
        return
    parts = [path, *companions]
    if joined_md5(memory.get(_stamp(part)) or file_md5(part) for part in parts) != md5:
        raise InputError(f"{path.name}: changed while the study ran. Run it again")


def _record(stamp: str, md5: str, store: Path | None) -> None:
    (store := store or work_folder()).mkdir(parents=True, exist_ok=True)
    with (store / JOURNAL_FILE).open("a") as journal:
        journal.write(f"\n{stamp} {md5}")


def _journal(store: Path | None) -> dict[str, str]:
    journal = (store or work_folder()) / JOURNAL_FILE
    return _read_journal(journal, _stamp(journal)) if journal.exists() else {}


@lru_cache(maxsize=1)
def _read_journal(journal: Path, _as_of: str) -> dict[str, str]:
    return dict(JOURNAL_ENTRY.findall(journal.read_text()))


def _stamp(path: Path) -> str:
    # ctime betrays a swap that preserves size and mtime.
    status = path.stat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
