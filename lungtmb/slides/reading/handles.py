"""Reads through OpenSlide from any number of threads."""

import threading
from pathlib import Path

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from lungtmb.slides.reading.opening import open_file

MOST_HANDLES = 8


class Handles:
    """Each read has a handle to itself, because after one error a handle refuses every call."""

    def __init__(self, path: Path, first: openslide.AbstractSlide) -> None:
        self._path, self._idle, self._downsamples = path, [first], first.level_downsamples
        self.is_plain_image = isinstance(first, openslide.ImageSlide)
        # Each handle on a plain image would decode all of it.
        self._turn = threading.Semaphore(1 if self.is_plain_image else MOST_HANDLES)

    def region(self, level: int, left: int, top: int, width: int, height: int) -> NDArray[np.uint8]:
        """The arguments are in the pixels of `level`. What was not scanned is white."""
        x, y = (round(edge * self._downsamples[level]) for edge in (left, top))
        with self._turn:
            try:
                handle = self._idle.pop()
            except IndexError:
                handle = open_file(self._path)
            region = handle.read_region((x, y), level, (width, height))
            self._idle.append(handle)  # only one that has not failed
        opaque = Image.new("RGB", region.size, "white")
        opaque.paste(region, mask=region)
        return np.asarray(opaque)
