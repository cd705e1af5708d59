"""Decodes the JPEG and JPEG 2000 tiles of a TIFF file, at full size or reduced.

A JPEG 2000 codestream with one quality layer lists its resolutions from coarse to fine. Under a
header that leaves out the finest, it is therefore the same picture at half the size. imagecodecs
has no option for this, and Pillow's holds the GIL. The fields are those of ITU-T T.800, annex A.
"""

import struct
from dataclasses import dataclass

import cv2
import imagecodecs
import numpy as np
import simplejpeg
from numpy.typing import NDArray

# Adobe's marker, which ends with 0 for RGB or 1 for YCbCr. In a TIFF file only a tag says which.
COLOR_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"

START, END = b"\xff\x4f\xff\x51", b"\xff\xd9"
SIZE, CODING, QUANTIZATION, COMMENT, TILE_PART = 0xFF51, 0xFF52, 0xFF5C, 0xFF64, 0xFF90
DATA = b"\xff\x93"
GEOMETRY = struct.Struct(">2x8IH")  # the picture's size and origin, its tiles', and components
STYLE = struct.Struct(">xBHxB")  # order of packets, quality layers, wavelet levels
OWN_PRECINCTS, LAST_ORDER_BY_RESOLUTION = 1, 2
STEP_BYTES_A_LEVEL = {0: 3, 1: 0, 2: 6}  # by style of quantization


@dataclass(frozen=True)
class Jpeg:
    """The codec of JPEG tiles, which have `shape` rows and columns."""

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


@dataclass(frozen=True)
class Jpeg2000:
    """The codec of JPEG 2000 tiles, which have `shape` rows and columns."""

    shape: tuple[int, int]
    ycbcr: bool

    def most_halvings(self, tile: bytes) -> int:
        header, body = _split(tile)
        order, layers, levels = STYLE.unpack_from(header[CODING])
        plain = header.keys() == {SIZE, CODING, QUANTIZATION} and body[12:14] == DATA
        ordered = layers == 1 and order <= LAST_ORDER_BY_RESOLUTION
        one_part = int.from_bytes(body[6:10]) in {0, len(body) - len(END)}
        # Subsampled colour would end up coarser than the pixels wanted.
        reducible = plain and ordered and one_part and not _is_subsampled(header)
        return min(int(levels), 3) if reducible else 0

    def shift_px(self, halvings: int) -> float:
        """A reduced pixel is centred on the first of the pixels that it stands for."""
        return 0.5 - 0.5 / (1 << halvings)

    def decode(self, tile: bytes, halvings: int, number: int = 0) -> NDArray[np.uint8]:
        header, body = _split(tile)
        height, width = self.shape
        stated = GEOMETRY.unpack_from(header[SIZE])
        if stated != (width, height, 0, 0) * 2 + (3,):
            raise ValueError("the tile contradicts the file's tags")
        if halvings and halvings > self.most_halvings(tile):
            raise ValueError("the tile is coded unlike the others")
        try:
            pixels = imagecodecs.jpeg2k_decode(
                _reduced(header, height, width, halvings) + body if halvings else tile
            )
        except RuntimeError as error:
            raise ValueError(error) from error
        # imagecodecs takes subsampled components for YCbCr, and converts them itself.
        subsampled = _is_subsampled(header)
        if pixels.dtype != np.uint8 or (subsampled and not self.ycbcr):
            raise ValueError("the tile's colours are unusual")
        if self.ycbcr and not subsampled:
            return np.asarray(cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB))
        return pixels


def _split(tile: bytes) -> tuple[dict[int, bytes], bytes]:
    """The main header's segments by marker, and the rest."""
    if not (tile.startswith(START) and tile.endswith(END)):
        raise ValueError("the tile is not a whole codestream")
    header, at = {}, 2
    while at < len(tile) and (marker := int.from_bytes(tile[at : at + 2])) != TILE_PART:
        end = at + 2 + int.from_bytes(tile[at + 2 : at + 4])
        if marker != COMMENT:
            header[marker] = tile[at + 4 : end]
        at = end
    shortest = {SIZE: GEOMETRY.size + 9, CODING: STYLE.size, QUANTIZATION: 1}
    if any(len(header.get(marker, b"")) < length for marker, length in shortest.items()):
        raise ValueError("the tile's header is incomplete")
    return header, tile[at:]


def _is_subsampled(header: dict[int, bytes]) -> bool:
    return header[SIZE][GEOMETRY.size + 4] > 1  # the step across of the second component


def _reduced(header: dict[int, bytes], height: int, width: int, halvings: int) -> bytes:
    size, coding, steps = (bytearray(header[marker]) for marker in (SIZE, CODING, QUANTIZATION))
    struct.pack_into(">8I", size, 2, *(width >> halvings, height >> halvings, 0, 0) * 2)
    coding[STYLE.size - 1] -= halvings
    if coding[0] & OWN_PRECINCTS:
        del coding[-halvings:]
    del steps[len(steps) - STEP_BYTES_A_LEVEL.get(steps[0] % 32, 0) * halvings :]
    segments = ((SIZE, size), (CODING, coding), (QUANTIZATION, steps))
    return START[:2] + b"".join(
        struct.pack(">HH", marker, len(content) + 2) + content for marker, content in segments
    )
