"""Reads the scan in an OME-TIFF, which OpenSlide misreads or cannot open.

The XML says which image is the scan, its scale, and which pages hold its colours.
"""

import math
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import imagecodecs
import numpy as np
import tifffile
from defusedxml import ElementTree
from numpy.typing import NDArray

from lungtmb.errors import InputError
from lungtmb.slides.formats import bare_name
from lungtmb.slides.reading.codecs import Jpeg
from lungtmb.slides.reading.levels import is_reduction, tiff_mpp
from lungtmb.slides.reading.stored import JPEG, MALFORMED, YCBCR, Size, StoredLevel

UM_PER_UNIT = {"m": 1e6, "cm": 1e4, "mm": 1e3, "nm": 1e-3, "Å": 1e-4, "pm": 1e-6, "in": 25_400}
UM_PER_UNIT |= dict.fromkeys(("µm", "\N{GREEK SMALL LETTER MU}m", "um"), 1)
SIDE_IMAGE = re.compile(r"(?i)(\b|_)(label|macro|overview|preview|thumbnail)([ _]image)?\W*$")
NUMBERED_SERIES = re.compile(r"(Series |#)\d+$")  # as bfconvert names levels without -noflat
COARSEST_SCAN_MPP = 2.5  # a 4x objective; a macro image is coarser
PRIMARIES = {"red": 0xFF0000, "green": 0x00FF00, "blue": 0x0000FF}
UNCOMPRESSED, JPEG2000 = 1, {33003, 33004, 33005, 34712}

Planes = list[tifffile.TiffPage]  # one page in colour, or red, green and blue


class OmeTiff(AbstractContextManager["OmeTiff"]):
    """An open OME-TIFF, described in OpenSlide's terms. Any number of threads may read it."""

    is_plain_image = False

    def __init__(self, path: Path, file: tifffile.TiffFile) -> None:
        xml = ElementTree.fromstring(file.pages.first.description)
        scan, *reductions = _scan_and_reductions(path.name, xml)
        if fault := scan.why_not_rgb():
            raise InputError(f"{path.name}: {fault}")
        planes = scan.planes(file)
        pyramid = [planes, *(_sub_levels(planes) or [each.planes(file) for each in reductions])]
        pyramid.sort(key=lambda level: -level[0].imagewidth)
        self.stored = [_stored_level(path, level, file.filehandle.size) for level in pyramid]

        pages = [level[0] for level in pyramid]
        sizes = [(page.imagewidth, page.imagelength) for page in pages]
        self.dimensions, self.level_dimensions = sizes[0], sizes
        self.level_downsamples = [float(round(max(sizes[0]) / max(size))) for size in sizes]
        self.stated_mpp: dict[Size, float] = {}
        for size, page in zip(sizes, pages, strict=True):  # padding can give two levels one size
            self.stated_mpp.setdefault(size, tiff_mpp(page)[0])
        across, down = (scan.mpp("X"), scan.mpp("Y")) if scan.mpp("X") else tiff_mpp(pages[0])
        powers = (each.get("NominalMagnification", 0) for each in xml.iterfind(".//{*}Objective"))
        facts = {
            "vendor": "ome-tiff",
            "mpp-x": across,
            "mpp-y": down or across,
            "objective-power": max(map(float, powers), default=0),
            "level[0].tile-width": pages[0].tilewidth,
            "level[0].tile-height": pages[0].tilelength,
        }
        self.properties = {f"openslide.{key}": str(value) for key, value in facts.items()}

    def __exit__(self, *error: object) -> None:
        """Each level closes its own file."""

    def region(self, level: int, left: int, top: int, width: int, height: int) -> NDArray[np.uint8]:
        """RGB of a rectangle in the pixels of `level`. Raises `OSError` for damage."""
        try:
            return self.stored[level].region(left, top, width, height, halvings=0)
        except ValueError as error:
            raise OSError(error) from error


def open_ome_tiff(path: Path) -> OmeTiff | None:
    """The open OME-TIFF, or None for another kind of file. Raises `OSError` if it is broken."""
    try:
        file = tifffile.TiffFile(path)
    except MALFORMED:
        return None
    with file:
        try:
            if file.pages and file.is_ome:
                return OmeTiff(path, file)
        except (*MALFORMED, ParseError) as error:
            raise OSError(error) from error
        # The XML is written last. Without it, the red plane would pass for a grey picture.
        if file.pages and bare_name(path) != path.stem and file.pages.first.shaped[-1] == 1:
            raise OSError("its OME-XML is missing")
    return None


@dataclass(frozen=True)
class _Series:
    """One image of the XML."""

    name: str
    pixels: Element

    @property
    def size(self) -> Size:
        return self.count("X"), self.count("Y")

    def count(self, axis: str) -> int:
        return int(self.pixels.attrib[f"Size{axis}"])

    def mpp(self, axis: str = "X") -> float:
        """Microns per pixel, or 0 if none is stated, or only in a unit such as "pixel"."""
        unit = self.pixels.get(f"PhysicalSize{axis}Unit", "µm")
        return float(self.pixels.get(f"PhysicalSize{axis}", 0)) * UM_PER_UNIT.get(unit, 0)

    def why_not_rgb(self) -> str | None:
        channels, kind = self.pixels.findall("{*}Channel"), self.pixels.get("Type")
        if any(channel.get("ContrastMethod") == "Fluorescence" for channel in channels):
            return "is a fluorescence image; give a bright-field scan of the H&E section"
        with_alpha = self.count("C") == 4 and len(channels) == 1
        if self.count("C") != 3 and not with_alpha:
            return (
                f"has {self.count('C')} channel(s), as a grey or fluorescence image does; "
                "give a bright-field scan in red, green and blue"
            )
        if kind != "uint8":
            return f"its pixels are {kind}, not 8-bit, so white is unknown; export it as 8-bit RGB"
        for axis, meaning in {"Z": "focal planes (a z-stack)", "T": "time points"}.items():
            if self.count(axis) > 1:
                return (
                    f"holds {self.count(axis)} {meaning}; export only the best, for example "
                    f"with `bfconvert {'-z' if axis == 'Z' else '-timepoint'} N`"
                )
        return None

    def planes(self, file: tifffile.TiffFile) -> Planes:
        numbers = {}
        for data in self.pixels.iterfind("{*}TiffData"):
            count = int(data.get("PlaneCount", 1 if "IFD" in data.attrib else 3))
            for plane in range(min(count, 3)):
                numbers[int(data.get("FirstC", 0)) + plane] = int(data.get("IFD", 0)) + plane
        first = file.pages[numbers[0]].aspage()
        if first.samplesperpixel > 1:
            return [first]
        return [file.pages[numbers[channel]].aspage() for channel in self._rgb_order()]

    def _rgb_order(self) -> list[int]:
        """By the channels' names or display colours if those are the primaries, else as stored."""
        shown = [
            PRIMARIES.get(each.get("Name", "").lower(), int(each.get("Color", -1)) >> 8 & 0xFFFFFF)
            for each in self.pixels.iterfind("{*}Channel")
        ]
        if sorted(shown) == sorted(PRIMARIES.values()):
            return [shown.index(color) for color in PRIMARIES.values()]
        return [0, 1, 2]


def _scan_and_reductions(name: str, xml: Element) -> list[_Series]:
    """The scan, then any of its levels that are stored as images of their own."""
    images = [
        _Series(image.get("Name", ""), pixels)
        for image in xml.iterfind("{*}Image")
        for pixels in image.iterfind("{*}Pixels[{*}TiffData]")
    ]
    files = {uuid.text for uuid in xml.iterfind(".//{*}TiffData/{*}UUID")}
    if not images or len(files) > 1:
        raise InputError(
            f"{name}: is one part of an OME-TIFF in several files; join them with `bfconvert`"
        )
    images = [image for image in images if not SIDE_IMAGE.search(image.name)] or images
    scans = [image for image in images if 0 < image.mpp() <= COARSEST_SCAN_MPP]
    if not scans:  # with no scale to go by, a scan is whatever is large
        largest = max(math.prod(image.size) for image in images)
        scans = [image for image in images if math.prod(image.size) > largest / 4]
    scan = max(scans, key=lambda image: math.prod(image.size))

    def is_level(image: _Series, finer: _Series) -> bool:
        step = round(max(finer.size) / max(image.size))
        if step < 2 or not is_reduction(finer.size, image.size, step):
            return False
        if not image.mpp():
            return bool(NUMBERED_SERIES.search(image.name))
        return is_reduction(scan.size, image.size, image.mpp() / (scan.mpp() or math.inf))

    levels = [scan]
    for image in images[images.index(scan) + 1 :]:
        if not is_level(image, levels[-1]):
            break
        levels.append(image)
    if others := [image for image in scans if image not in levels]:
        raise InputError(
            f"{name}: holds {len(others) + 1} scans, and reading one would leave tissue out; "
            "export each to a file of its own, for example with `bfconvert -noflat -series N`"
        )
    return levels


def _sub_levels(planes: Planes) -> list[Planes]:
    by_plane = [[page.aspage() for page in plane.pages or ()] for plane in planes]
    return [list(level) for level in zip(*by_plane, strict=True)]


def _stored_level(path: Path, planes: Planes, file_bytes: int) -> StoredLevel:
    codec, first = Segments(planes[0]), planes[0]
    alike = all(page.hash == first.hash and page.dtype == np.uint8 for page in planes)
    if not alike or len(planes) * first.samplesperpixel not in {3, 4}:
        raise ValueError("its pages contradict its XML")
    rows, columns = codec.shape
    grid = math.ceil(first.imagelength / rows), math.ceil(first.imagewidth / columns)
    count = math.prod(first.chunked) // first.shaped[0]  # of one plane
    offsets = np.array([page.dataoffsets for page in planes], np.int64).reshape(-1, count)
    lengths = np.array([page.databytecounts for page in planes], np.int64).reshape(-1, count)
    if (offsets + lengths > file_bytes).any() or (codec.by_rows and first.nbytes > file_bytes):
        raise ValueError("it ends before its pixels do")
    if codec.by_rows:
        strips, within = np.divmod(np.arange(first.imagelength), first.rowsperstrip)
        offsets = offsets[:, strips] + within * columns * codec.samples
        lengths = np.minimum(lengths[:, strips], columns * codec.samples)
    return StoredLevel(path, codec, offsets, lengths, np.ones(grid, bool))


class Segments:
    """The codec of a page's tiles or strips, in any compression."""

    def __init__(self, page: tifffile.TiffPage) -> None:
        self._page, self._decode = page, page.decode
        self.samples = page.shaped[-1]
        # An uncompressed strip may hold the whole scan, so it is read row by row.
        self.by_rows = page.compression == UNCOMPRESSED and not page.is_tiled
        rows = 1 if self.by_rows else page.tilelength or page.rowsperstrip
        self.shape = (rows, page.tilewidth or page.imagewidth)
        self._jpeg = Jpeg(
            self.shape, page.photometric == YCBCR, page.jpegtables or b"", exact=False
        )

    def most_halvings(self, tile: bytes) -> int:
        reducible = self._page.compression == JPEG and self._page.is_tiled
        return 3 if reducible and not any(side % 8 for side in self.shape) else 0

    def shift_px(self, halvings: int) -> float:
        return 0

    def decode(self, tile: bytes, halvings: int, number: int) -> NDArray[np.uint8]:
        """Raises `ValueError` for damage. An empty tile was not scanned, and is white."""
        if not tile:
            return np.full((*(side >> halvings for side in self.shape), self.samples), 255, "u1")
        try:
            pixels = np.atleast_3d(self._pixels(tile, halvings, number))
        except RuntimeError as error:
            raise ValueError(error) from error
        if pixels.dtype != np.uint8 or pixels.shape[2] != self.samples:
            raise ValueError("the tile contradicts the file's tags")
        return pixels

    def _pixels(self, tile: bytes, halvings: int, number: int) -> NDArray[np.uint8]:
        # tifffile declines Bio-Formats' separate planes, whose tags say YCbCr though they are RGB.
        if self._page.compression == JPEG:
            return self._jpeg.decode(tile, halvings)
        if self._page.compression in JPEG2000:
            return imagecodecs.jpeg2k_decode(tile)
        if self.by_rows:
            return np.frombuffer(tile, np.uint8).reshape(*self.shape, self.samples)
        return np.squeeze(np.asarray(self._decode(tile, number)[0]), axis=0)
