"""Times one reader for benchmarks/reading.py, in whichever environment holds that reader.

Each peer gets its fastest route to 1 µm/px: the nearest level, a tile cache, and OpenCV's linear
resize from whole pixels. LazySlide keeps its own resize.
"""

import json
import sys
import time
from collections.abc import Callable

import cv2
import numpy as np

Read = Callable[[int, int, int], np.ndarray]  # from x, y and side, all in microns

CACHE_BYTES = 32 * 2**20  # as OpenSlide's and lungtmb's
LEVEL_TOLERANCE = 1.03
THUMBNAIL_PX = 16


def nearest_level(mpp: float, downsamples: list[float]) -> tuple[int, float]:
    """The level, and its pixels in a micron."""
    level = max(n for n, factor in enumerate(downsamples) if mpp * factor <= LEVEL_TOLERANCE)
    return level, 1 / (mpp * downsamples[level])


def open_lungtmb(path: str) -> Read:
    from lungtmb.slides import Slide

    slide = Slide(path)
    return lambda x, y, side: slide.read(x, y, side, side)


def open_openslide(path: str) -> Read:
    import openslide

    slide = openslide.OpenSlide(path)
    mpp = float(slide.properties["openslide.mpp-x"])
    level, step = nearest_level(mpp, slide.level_downsamples)
    factor = slide.level_downsamples[level]

    def read(x: int, y: int, side: int) -> np.ndarray:
        # Starting on a whole pixel of the level spares OpenSlide an interpolation.
        corner = round(round(x * step) * factor), round(round(y * step) * factor)
        rgba = np.asarray(slide.read_region(corner, level, (round(side * step),) * 2))
        return cv2.cvtColor(cv2.resize(rgba, (side, side)), cv2.COLOR_RGBA2RGB)

    return read


def open_fastslide(path: str) -> Read:
    import fastslide

    slide = fastslide.FastSlide.from_file_path(path)
    slide.set_cache(CACHE_BYTES)
    level, step = nearest_level(slide.mpp[0], slide.level_downsamples)

    def read(x: int, y: int, side: int) -> np.ndarray:
        corner, size = (round(x * step), round(y * step)), (round(side * step),) * 2
        return cv2.resize(slide.read_region(corner, level, size).numpy(), (side, side))

    return read


def open_lazyslide(path: str) -> Read:
    from wsidata.reader import OpenSlideReader

    reader = OpenSlideReader(path)
    mpp = reader.properties.mpp
    level, step = nearest_level(mpp, reader.properties.level_downsample)

    def read(x: int, y: int, side: int) -> np.ndarray:
        size = round(side * step)
        region = reader.get_region(round(x / mpp), round(y / mpp), size, size, level)
        return reader.resize_img(region, (side, side))

    return read


READERS = {
    "lungtmb": open_lungtmb,
    "OpenSlide": open_openslide,
    "fastslide": open_fastslide,
    "LazySlide": open_lazyslide,
}


def timed(read: Read, places: list[list[int]]) -> dict[str, object]:
    """Mpx per CPU second over all threads, Mpx a second, and a thumbnail of the last read."""
    read(0, 0, places[0][2])  # glass, far from the places timed
    start_cpu_s, start_s = time.process_time(), time.perf_counter()
    for place in places:
        pixels = read(*place)
    cpu_s, wall_s = time.process_time() - start_cpu_s, time.perf_counter() - start_s
    mpx = sum(side**2 for *_, side in places) / 1e6
    thumbnail = cv2.resize(pixels, (THUMBNAIL_PX,) * 2, interpolation=cv2.INTER_AREA)
    return {"rate": mpx / cpu_s, "wall_rate": mpx / wall_s, "thumbnail": thumbnail.tolist()}


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for line in sys.stdin:
        reader, path, places = json.loads(line)
        print(json.dumps(timed(READERS[reader](path), places)), flush=True)
