"""Which files make up a slide. Imports nothing heavy, as the inventory must start at once."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePath

from lungtmb.errors import InputError

PLAIN_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".btf", ".tf2", ".tf8"}
SCANNER_SUFFIXES = {
    ".svs",
    ".ndpi",
    ".scn",
    ".bif",
    ".czi",
    ".avs",
    ".mrxs",
    ".vms",
    ".vmu",
    ".dcm",
}
SLIDE_SUFFIXES = PLAIN_SUFFIXES | SCANNER_SUFFIXES

HEADER_BYTES = 1 << 18
# The study's UID and then the series'. A reference to another series lacks that order.
DICOM_SERIES = re.compile(rb"\x20\0\x0d\0UI.\0[\d.\0 ]*\x20\0\x0e\0UI.\0([\d.]+)", re.DOTALL)


def require_file(path: Path) -> None:
    """Raises `InputError`, with the cause, unless `path` is a file."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name one file in it")
    if not path.is_file():
        raise InputError(why_not_found(path, "a file"))


def why_not_found(path: Path, wanted: str) -> str:
    """The message for a path that is absent, a broken link, or not the `wanted` kind of thing."""
    if path.exists():
        return f"{path}: is not {wanted}"
    if not path.is_symlink():
        return f"{path}: no such file or folder"
    remedy = "is its disk mounted?" if path.readlink().is_absolute() else "link it by its full path"
    return f"{path}: links to {path.readlink()}, which is missing; {remedy}"


def bare_name(path: PurePath) -> str:
    """A slide's name without its suffix, which for OME-TIFF has two parts."""
    return re.sub(r"(?<=.)\.ome$", "", path.stem, flags=re.IGNORECASE)


def companion_files(path: Path) -> list[Path]:
    """The other files that hold this slide's pixels, sorted. Most formats have none."""
    files: Iterable[Path] = []
    match path.suffix.lower():
        case ".mrxs":
            files = path.with_suffix("").glob("[!.]*")
        case ".vms" | ".vmu":
            lines = _header(path).decode(errors="replace").splitlines()
            named = {line.partition("=")[2].strip() for line in lines}
            files = (file for file in path.parent.iterdir() if file.name in named)
        case ".dcm" if series := _dicom_series(path):
            files = (file for file in path.parent.iterdir() if _dicom_series(file) == series)
    return sorted(file for file in files if file != path and file.is_file())


def one_file_per_slide(paths: Iterable[Path]) -> list[Path]:
    """`paths`, sorted, without companions. A DICOM series goes by the first of its names."""
    slides, companions = [], set[Path]()
    for path in sorted(paths):
        if path not in companions:
            slides.append(path)
            companions.update(companion_files(path))
    return [path for path in slides if path not in companions]


def _dicom_series(path: Path) -> bytes | None:
    if path.suffix.lower() != ".dcm" or not path.is_file():
        return None
    return _remembered_series(path, path.stat().st_ctime_ns)


@cache
def _remembered_series(path: Path, _changed_ns: int) -> bytes | None:
    found = DICOM_SERIES.search(_header(path))
    return found[1] if found else None


def _header(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(HEADER_BYTES)
    except OSError:
        return b""  # whoever opens the slide reports it
