"""Small files that stages hand to each other, their checksums, and safe names for them."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

SCRATCH_PATTERN = f".{'[0-9a-f]' * 32}.*"  # what `replacing` leaves if it is killed
LONGEST_NAME = 80
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch name that becomes `path` on success, so that nobody reads half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Waits until a file's bytes, or a folder's list of names, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def hide_from_git(folder: Path, patterns: Iterable[str], reason: str) -> None:
    """Adds the patterns that the folder's .gitignore lacks, under a comment with the reason."""
    path = folder / ".gitignore"
    listed = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    if "*" not in listed and (new := [each for each in patterns if each not in listed]):
        with path.open("a") as file:
            print("", f"# {reason}", *new, sep="\n", file=file)


def visible_files(folder: Path) -> list[Path]:
    """The files at any depth that are not hidden, sorted. Links to folders are followed.

    A broken link counts as a file.
    """
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)


def write_json(path: Path, content: object) -> None:
    """Writes a JSON file, whole or not at all. NaN raises `ValueError`."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The content of a JSON file."""
    return json.loads(path.read_bytes())


def has_rows(table: Path) -> bool:
    """Whether a CSV file that a stage wrote holds more than its header."""
    return table.read_bytes().count(b"\n") > 1


def file_md5(path: Path) -> str:
    """The MD5 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def file_sha256(path: Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def array_digest(arrays: Iterable[Any]) -> str:
    """The SHA-256 of some arrays' values, end to end. Their shapes are no part of it."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def safe_name(text: str) -> str:
    """`text` if every file system takes it; otherwise its plain letters and a digest of it."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[:LONGEST_NAME].strip(".-")
    if plain == text and plain and not WINDOWS_DEVICE.fullmatch(plain):
        return plain
    return f"{plain.replace('.', '_')}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number added to each repeat, even one that differs in capitals."""
    taken: dict[str, str] = {}
    for name in names:
        choices = (f"{name}_{number}" if number > 1 else name for number in count(1))
        free = next(choice for choice in choices if choice.casefold() not in taken)
        taken[free.casefold()] = free
    return list(taken.values())
