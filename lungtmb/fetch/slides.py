"""Downloads the slides that a folder lacks, several at a time, if the disk has room."""

import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

from rich.filesize import decimal

from lungtmb.errors import InputError, LungtmbError, each_or_all_faults
from lungtmb.fetch.download import download, received_bytes
from lungtmb.fetch.folder import SlideFolder
from lungtmb.fetch.manifest import RemoteSlide
from lungtmb.fetch.services import Service, UnavailableError
from lungtmb.pipeline.parallel import with_progress

SPARE_BYTES = 100 * 10**6
MAX_UNAVAILABLE_SLIDES = 8  # then it is the service that is down, and not a file
CONTINUE = "Run the same command again to continue. What has arrived is kept."


def download_slides(
    gdc: Service, slides: list[RemoteSlide], folder: SlideFolder, connections: int
) -> None:
    """One slide's failure stops no other. All failures are raised at the end."""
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


def _check_room(slides: list[RemoteSlide], folder: SlideFolder) -> None:
    needed_bytes = sum(
        max(slide.file_size - received_bytes(folder.path / slide.file_name), 0) for slide in slides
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
