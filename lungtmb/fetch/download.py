"""Downloads one slide. It gets its final name only when its MD5 is right."""

import os
from pathlib import Path
from threading import Event

from lungtmb.fetch.manifest import RemoteSlide
from lungtmb.fetch.services import BODY_ATTEMPTS, BrokenBodyError, Service, back_off
from lungtmb.pipeline.files import file_md5

CHUNK_BYTES = 2**16


class StoppedError(Exception):
    """The run is ending. What has arrived stays for the next one."""


def partial_path(path: Path) -> Path:
    # Hidden, and without a slide's suffix, so that the inventory passes over it.
    return path.with_name(f".{path.name}.partial")


def received_bytes(path: Path) -> int:
    partial = partial_path(path)
    return partial.stat().st_size if partial.exists() else 0


def download(gdc: Service, slide: RemoteSlide, path: Path, stop: Event) -> None:
    partial, furthest_bytes, failures = partial_path(path), received_bytes(path), 0
    while failures < BODY_ATTEMPTS:
        back_off(failures)
        problem = "the answer was shorter than the manifest says"
        try:
            _receive_rest(gdc, slide, path, stop)
        except BrokenBodyError as error:
            problem = str(error)
        size_bytes = received_bytes(path)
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


def _receive_rest(gdc: Service, slide: RemoteSlide, path: Path, stop: Event) -> None:
    if stop.is_set():
        raise StoppedError
    if (start := received_bytes(path)) >= slide.file_size:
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
