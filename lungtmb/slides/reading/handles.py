"""Reads through OpenSlide from any number of threads."""

import math
import threading
from pathlib import Path

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from lungtmb.slides.reading.opening import open_with_openslide

MOST_HANDLES = 8
LONGEST_LEAD_PX, UNNOTICED_SHIFT_PX = 64, 0.02


class Handles:
    """Each read has a handle to itself, because after one error a handle refuses every call."""

    def __init__(self, path: Path, first: openslide.AbstractSlide) -> None:
        self._path, self._idle, self._downsamples = path, [first], first.level_downsamples
        self.is_plain_image = isinstance(first, openslide.ImageSlide)
        # Each handle on a plain image would decode all of it.
        self._turn = threading.Semaphore(1 if self.is_plain_image else MOST_HANDLES)

    def region(self, level: int, left: int, top: int, width: int, height: int) -> NDArray[np.uint8]:
        """The arguments are in the pixels of `level`. What was not scanned is white."""
        downsample = self._downsamples[level]
        right, down = _lead_px(left, downsample), _lead_px(top, downsample)
        x, y = round((left - right) * downsample), round((top - down) * downsample)
        with self._turn:
            try:
                handle = self._idle.pop()
            except IndexError:
                handle = open_with_openslide(self._path)
            region = handle.read_region((x, y), level, (width + right, height + down))
            self._idle.append(handle)  # only one that has not failed
        opaque = Image.new("RGB", region.size, "white")
        opaque.paste(region, mask=region)
        return np.asarray(opaque)[down:, right:]


def _lead_px(edge: int, downsample: float) -> int:
    """How much earlier to start a read, so that it starts on a whole pixel of the finest level.

    OpenSlide takes no other place, and blurs a level to shift it by the remainder.
    """
    for lead in range(min(edge, LONGEST_LEAD_PX) + 1):
        if abs(math.remainder((edge - lead) * downsample, 1)) < UNNOTICED_SHIFT_PX * downsample:
            return lead
    return 0
