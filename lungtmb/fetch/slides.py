"""Downloads the slides that a folder lacks. Each gets its name only when its MD5 is right."""

import os
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event

from rich.filesize import decimal

from lungtmb.errors import InputError, LungtmbError, each_or_all_faults
from lungtmb.fetch.manifest import RemoteSlide
from lungtmb.fetch.services import (
    BODY_ATTEMPTS,
    BrokenBodyError,
    Service,
    UnavailableError,
    back_off,
)
from lungtmb.pipeline.checksums import remember_md5
from lungtmb.pipeline.files import file_md5, read_json, replacing, visible_files, write_json
from lungtmb.pipeline.parallel import map_with_progress, with_progress
from lungtmb.slides.formats import why_not_found

CHUNK_BYTES = 2**16

SPARE_BYTES = 100 * 10**6
MAX_UNAVAILABLE_SLIDES = 8  # then it is the service that is down, and not a file
CONTINUE = "Run the same command again to continue. What has arrived is kept."


class SlideFolder:
    """The folder that fetched slides go into.

    Remembers each file that it has verified, so that a rerun reads none of them again.
    """

    def __init__(self, path: Path) -> None:
        if path.is_symlink() and not path.exists():
            raise InputError(why_not_found(path, "a folder"))
        path.mkdir(exist_ok=True)
        self.path = path
        self._record = path.with_suffix(".json")
        self._verified = read_json(self._record) if self._record.exists() else {}

    def lacking(self, slides: list[RemoteSlide], elsewhere: Path | None) -> list[RemoteSlide]:
        """The slides still to download, once the sound ones under `elsewhere` are linked."""
        copies = self._copies_in(elsewhere, slides) if elsewhere else {}

        def settle(slide: RemoteSlide) -> bool:
            path = self.path / slide.file_name
            if path.exists() and not self._is_sound(slide, path):
                if not path.is_symlink() and slide.file_name not in self._verified:
                    raise InputError(
                        f"{path} was not fetched here, and is not the manifest's file. "
                        "Move it away to download the right one"
                    )
                path.unlink()
            if path.exists():
                return True
            for copy in copies.get(slide.file_name, []):
                if self._is_sound(slide, copy):
                    with replacing(path) as scratch:
                        scratch.symlink_to(copy)
                    return True
            if path.is_symlink():  # a disk that is not mounted is no reason to download it again
                raise InputError(
                    f"{path} links to {path.readlink()}, which is gone. "
                    "Give its new place with --slides-from, or delete the link to download it"
                )
            return False

        try:
            present = map_with_progress(settle, slides, "Checking slides")
        finally:
            self.save()
        return [slide for slide, is_there in zip(slides, present, strict=True) if not is_there]

    def remember(self, slide: RemoteSlide, path: Path) -> None:
        """Notes that the file at `path` has the slide's MD5."""
        self._verified[slide.file_name] = _description(slide, path)
        remember_md5(path, slide.md5sum)  # so that the inventory need not read it again

    def save(self) -> None:
        """Writes the record of verified files beside the folder."""
        write_json(self._record, dict(sorted(self._verified.items())))

    def _is_sound(self, slide: RemoteSlide, path: Path) -> bool:
        if self._verified.get(slide.file_name) == _description(slide, path):
            return True
        if path.stat().st_size == slide.file_size and file_md5(path) == slide.md5sum:
            self.remember(slide, path)
            return True
        print(f"{path} does not match the manifest's MD5, and is not used.")
        return False

    def _copies_in(self, elsewhere: Path, slides: list[RemoteSlide]) -> dict[str, list[Path]]:
        """Files by name, at any depth: gdc-client puts each in a folder named by its ID."""
        if elsewhere.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{elsewhere} must lie outside {self.path}, which gets the links")
        copies: dict[str, list[Path]] = {}
        for path in filter(Path.is_file, visible_files(elsewhere.resolve())):
            copies.setdefault(path.name, []).append(path)
        if not any(slide.file_name in copies for slide in slides):
            raise InputError(f"{elsewhere} holds none of the {len(slides)} slides asked for")
        return copies


class StoppedError(Exception):
    """The run is ending. What has arrived stays for the next one."""


def partial_path(path: Path) -> Path:
    """The file that holds a slide's bytes until its download is complete."""
    # Hidden, and without a slide's suffix, so that the inventory passes over it.
    return path.with_name(f".{path.name}.partial")


def download(gdc: Service, slide: RemoteSlide, path: Path, stop: Event) -> None:
    """Downloads one slide to `path`, resuming from what has arrived, and checks its MD5."""
    partial, furthest_bytes, failures = partial_path(path), _received_bytes(path), 0
    while failures < BODY_ATTEMPTS:
        back_off(failures)
        problem = "the answer was shorter than the manifest says"
        try:
            _receive_rest(gdc, slide, path, stop)
        except BrokenBodyError as error:
            problem = str(error)
        size_bytes = _received_bytes(path)
        if size_bytes >= slide.file_size:
            if file_md5(partial) == slide.md5sum:
                partial.replace(path)
                return
            partial.unlink()
            problem = "its MD5 is not the manifest's"
        # A large slide may outlast many connections, so one that got further is no failure.
        failures += not furthest_bytes < size_bytes < slide.file_size
        furthest_bytes = max(furthest_bytes, size_bytes)
    raise BrokenBodyError(problem)


def download_slides(
    gdc: Service, slides: list[RemoteSlide], folder: SlideFolder, connections: int
) -> None:
    """Downloads the slides into the folder, over so many connections at once.

    One slide's failure stops no other. All failures are raised at the end.
    """
    _check_room(slides, folder)
    stop = Event()
    unavailable: list[RemoteSlide] = []

    def fetch(slide: RemoteSlide) -> None:
        path = folder.path / slide.file_name
        try:
            download(gdc, slide, path, stop)
        except InputError as error:
            if isinstance(error, UnavailableError):
                unavailable.append(slide)
                if len(unavailable) >= MAX_UNAVAILABLE_SLIDES:
                    raise LungtmbError(f"The GDC is not serving: {error}\n{CONTINUE}") from error
            raise InputError(f"{slide.file_name}: {error}") from error
        folder.remember(slide, path)

    executor = ThreadPoolExecutor(connections)
    try:
        futures = [executor.submit(fetch, slide) for slide in slides]
        each_or_all_faults(Future.result, with_progress(futures, len(slides), "Downloading"))
    except InputError as error:
        raise InputError(*error.problems, CONTINUE) from error
    finally:
        stop.set()
        executor.shutdown(cancel_futures=True)
        folder.save()


def _description(slide: RemoteSlide, path: Path) -> dict[str, object]:
    status = path.stat()
    return {"md5": slide.md5sum, "bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def _received_bytes(path: Path) -> int:
    partial = partial_path(path)
    return partial.stat().st_size if partial.exists() else 0


def _receive_rest(gdc: Service, slide: RemoteSlide, path: Path, stop: Event) -> None:
    if stop.is_set():
        raise StoppedError
    if (start := _received_bytes(path)) >= slide.file_size:
        return
    headers = {"Accept-Encoding": "identity"}  # a range must count the file's own bytes
    if start:
        headers["Range"] = f"bytes={start}-{slide.file_size - 1}"
    with gdc.get(f"data/{slide.file_id}", headers=headers) as answer:
        resumed = answer.status_code == 206  # a server may ignore the range, and send it all
        with partial_path(path).open("ab" if resumed else "wb") as file:
            for chunk in answer.iter_content(CHUNK_BYTES):
                file.write(chunk)
                if stop.is_set():
                    raise StoppedError
                if file.tell() > slide.file_size:
                    break
            file.flush()
            os.fsync(file.fileno())


def _check_room(slides: list[RemoteSlide], folder: SlideFolder) -> None:
    needed_bytes = sum(
        max(slide.file_size - _received_bytes(folder.path / slide.file_name), 0) for slide in slides
    )
    free_bytes = shutil.disk_usage(folder.path).free
    sizes = (
        f"{len(slides)} slides, {decimal(needed_bytes)}. The disk has {decimal(free_bytes)} free"
    )
    if needed_bytes + SPARE_BYTES > free_bytes:
        raise InputError(
            f"No room for {sizes}. Ask for fewer with --cases, "
            f"or move {folder.path} to a larger disk and put a link in its place"
        )
    print(f"To download: {sizes}.", flush=True)
