"""Puts results into a folder, replacing only files that an earlier run wrote there."""

import os
import shutil
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from lungtmb.errors import InputError
from lungtmb.pipeline.files import file_md5, hide_from_git, write_json
from lungtmb.pipeline.store import temporary_store

SCRATCH_FOLDER, LOCK_FILE = ".lungtmb-work", ".lungtmb-lock"
# For a folder that also holds the user's files. No pattern may name a slide.
RESULT_PATTERNS = [
    *("/prediction.html", "/prediction.json", "/prediction.csv"),
    *("/predictions.json", "/predictions.csv", "/*.patterns.*", "/*.attention.*"),
    *("/evaluated_cases.csv", "/.lungtmb-*", "!/.lungtmb-release"),
]


class BusyError(InputError):
    """Another run is writing into the folder, which says nothing about the case."""


class _Record(BaseModel):
    """Which files in a folder an earlier run wrote."""

    key: str | None = None  # what the files were made from; None while they are being replaced
    files: set[tuple[str, str]] = set()  # names and MD5s


def publish(folder: Path, names: Sequence[str], key: str, write: Callable[[Path], None]) -> None:
    """Calls `write` to make some of `names`, unless the folder has them from the same `key`.

    The first name is always written, and arrives last. Nothing changes if `write` fails.
    """
    with claimed(folder):
        if not is_published(folder, names[0], key):
            replace_files(folder, names, key, write)


def is_published(folder: Path, first_name: str, key: str) -> bool:
    """Whether the folder has every file that was made from `key`, and the first one unchanged."""
    with _writing(folder):
        record = _read_record(folder, first_name)
        return (
            record.key == key
            and all(os.path.lexists(folder / name) for name, _ in record.files)
            and first_name in dict(_intact(folder, record, [first_name]))
        )


def replace_files(
    folder: Path, names: Sequence[str], key: str | None, write: Callable[[Path], None]
) -> None:
    """Calls `write` and puts its files into a claimed folder, in place of an earlier run's.

    Raises `InputError` rather than overwrite any other file. Without a `key` the files are a
    running summary, which a reader must never find missing.
    """
    with _writing(folder):
        record = _read_record(folder, names[0])
        intact = _intact(folder, record, dict(record.files))
        own = set(dict(intact))
        if foreign := [
            name for name in names if name not in own and os.path.lexists(folder / name)
        ]:
            raise InputError(
                f"{folder}: would overwrite {', '.join(foreign)}, which lungtmb did not write or "
                "which changed since. Move or delete that, or choose another output folder"
            )
        record_file = _record_file(folder, names[0])
        shutil.rmtree(staged := scratch_folder(folder) / "staged", ignore_errors=True)
        staged.mkdir(parents=True)
        write(staged)
        written = {(path.name, file_md5(path)) for path in staged.iterdir()}
        write_json(record_file, _Record(files=intact | written).model_dump(mode="json"))
        for name in sorted(own, key=lambda name: name != names[0]) if key else []:
            (folder / name).unlink()
        for name in sorted(dict(written), key=lambda name: name == names[0]):
            (staged / name).replace(folder / name)
        write_json(record_file, _Record(key=key, files=written).model_dump(mode="json"))


def scratch_folder(folder: Path) -> Path:
    """The work store of the run that has claimed an output folder."""
    return folder.absolute() / SCRATCH_FOLDER


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Creates and locks an output folder. Raises `BusyError` if another run holds it.

    Its scratch folder will hold a patient's tiles, so that is always deleted at the end.
    """
    with ExitStack() as held:
        with _writing(folder):
            patterns = RESULT_PATTERNS if folder.exists() else ["*"]
            folder.mkdir(parents=True, exist_ok=True)
            hide_from_git(folder, patterns, "Predictions name and show patients.")
            held.enter_context(FileLock(folder / LOCK_FILE, timeout=0))
        held.enter_context(temporary_store(scratch_folder(folder)))
        yield


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except Timeout as error:
        raise BusyError(f"{folder}: another run is writing here. Wait for it") from error
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be written: {error.strerror or error}. Choose another output folder"
        ) from error


def _intact(folder: Path, record: _Record, names: Container[str]) -> set[tuple[str, str]]:
    """The names and MD5s of those files that are still as the record has them."""
    files = (path for path in folder.iterdir() if path.name in names)
    return {(file.name, file_md5(file)) for file in files if file.is_file()} & record.files


def _record_file(folder: Path, first_name: str) -> Path:
    return folder / f".lungtmb-{first_name}.record"


def _read_record(folder: Path, first_name: str) -> _Record:
    try:
        return _Record.model_validate_json(_record_file(folder, first_name).read_bytes())
    except (FileNotFoundError, ValidationError):
        return _Record()  # then no file counts as ours
