"""Puts results into a folder, replacing only files that an earlier run wrote there."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from lungtmb.errors import InputError
from lungtmb.pipeline.files import file_md5, write_json
from lungtmb.pipeline.locations import working_in

SCRATCH_FOLDER, LOCK_FILE = ".lungtmb-work", ".lungtmb-lock"
# For a folder that also holds the user's files. No pattern may name a slide.
RESULT_PATTERNS = [
    *("/prediction.html", "/prediction.json", "/prediction.csv"),
    *("/predictions.json", "/predictions.csv", "/*.patterns.*", "/*.attention.*"),
    *("/.lungtmb-*", "!/.lungtmb-release"),
]


class Record(BaseModel):
    key: str | None = None  # what the files were made from; None while they are being replaced
    files: set[tuple[str, str]] = set()  # names and MD5s


def publish(
    folder: Path, names: Sequence[str], key: str | None, write: Callable[[Path], None]
) -> None:
    """Calls `write` to make some of `names`, unless the folder has them from the same `key`.

    The first name is always written, and arrives last. Nothing changes if `write` fails.
    """
    with _claimed(folder) as scratch:
        record_file = folder / f".lungtmb-{names[0]}.record"
        record = _read_record(record_file)
        recorded, present = set(dict(record.files)), {path.name for path in folder.iterdir()}
        files = [folder / name for name in recorded & present]
        intact = {(file.name, file_md5(file)) for file in files if file.is_file()} & record.files
        own = set(dict(intact))
        if key is not None and record.key == key and recorded <= present and names[0] in own:
            return
        if foreign := [
            name for name in names if name not in own and os.path.lexists(folder / name)
        ]:
            raise InputError(
                f"{folder}: would overwrite {', '.join(foreign)}, which lungtmb did not write or "
                "which changed since. Move or delete that, or choose another output folder"
            )
        shutil.rmtree(staged := scratch / "staged", ignore_errors=True)
        staged.mkdir(parents=True)
        with working_in(scratch):
            write(staged)
        written = {(path.name, file_md5(path)) for path in staged.iterdir()}
        write_json(record_file, Record(files=intact | written).model_dump(mode="json"))
        for name in sorted(own, key=lambda name: name != names[0]):
            (folder / name).unlink()
        for name in sorted(dict(written), key=lambda name: name == names[0]):
            (staged / name).replace(folder / name)
        write_json(record_file, Record(key=key, files=written).model_dump(mode="json"))


@contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    """A scratch folder for this run alone. It will hold a patient's tiles, so it never stays."""
    scratch = folder.absolute() / SCRATCH_FOLDER
    try:
        patterns = RESULT_PATTERNS if folder.exists() else ["*"]
        folder.mkdir(parents=True, exist_ok=True)
        _hide_from_git(folder, patterns)
        with FileLock(folder / LOCK_FILE, timeout=0):
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except Timeout as error:
        raise InputError(f"{folder}: another run is writing here. Wait for it") from error
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be written: {error.strerror or error}. Choose another output folder"
        ) from error


def _hide_from_git(folder: Path, patterns: Sequence[str]) -> None:
    path = folder / ".gitignore"
    listed = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    if "*" not in listed and (new := [each for each in patterns if each not in listed]):
        with path.open("a") as file:
            print("", "# Predictions name and show patients.", *new, sep="\n", file=file)


def _read_record(path: Path) -> Record:
    try:
        return Record.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return Record()  # then no file counts as ours
