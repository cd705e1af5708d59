"""Decodes the JPEG tiles of a TIFF file, at full size or reduced."""

from dataclasses import dataclass

import numpy as np
import simplejpeg
from numpy.typing import NDArray

# Adobe's marker, which ends with 0 for RGB or 1 for YCbCr. In a TIFF file only a tag says which.
COLOR_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


@dataclass(frozen=True)
class Jpeg:
    shape: tuple[int, int]
    ycbcr: bool
    tables: bytes  # what the file's tiles share, between a start and an end marker
    exact: bool = True  # or else a tile may be grey, cropped, or mark its own colour space

    def most_halvings(self, tile: bytes) -> int:
        return 3

    def shift_px(self, halvings: int) -> float:
        """A reduced pixel is centred on the pixels that it stands for."""
        return 0

    def decode(self, tile: bytes, halvings: int, number: int = 0) -> NDArray[np.uint8]:
        """Raises `ValueError` even for damage that libjpeg could paint over, as OpenSlide does."""
        whole = tile[:2] + COLOR_MARKER + bytes([self.ycbcr]) + self.tables[2:-2] + tile[2:]
        height, width, colors, _ = simplejpeg.decode_jpeg_header(whole)
        as_tagged = (height, width) == self.shape and colors == ("YCbCr" if self.ycbcr else "RGB")
        if (self.exact and not as_tagged) or height > self.shape[0] or width > self.shape[1]:
            raise ValueError("the tile contradicts the file's tags")
        pixels = simplejpeg.decode_jpeg(
            whole,
            "GRAY" if colors == "Gray" else "RGB",
            min_height=-(-height >> halvings),
            min_width=-(-width >> halvings),
            strict=True,
        )
        return np.asarray(pixels)
