"""Which files hold outlines, and their unpacked content. It imports nothing heavy."""

import gzip
import re
import zlib
from pathlib import Path, PurePath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

OUTLINE_SUFFIXES = (".geojson", ".json", ".xml", ".ndpa")
ARCHIVE_SUFFIXES = (".gz", ".zip")
# QuPath's own, HALO's, ImageJ's, Visiopharm's, ZEN's, and two of geographers' that tools borrow.
FOREIGN_SUFFIXES = (".qpdata", ".annotations", ".roi", ".mld", ".cz", ".shp", ".wkt")
READ_FORMATS = f"{', '.join(OUTLINE_SUFFIXES)}, also in {' or '.join(ARCHIVE_SUFFIXES)}"
DAMAGED_ARCHIVE = (gzip.BadGzipFile, BadZipFile, EOFError, zlib.error, RuntimeError)
VAGUE_SUFFIXES, HEAD_BYTES = ("", ".txt", ".gz"), 4096
OUTLINE_MARK = re.compile(rb'"(FeatureCollection|coordinates)"|<(ASAP_)?annotations\b', re.I)


def looks_like_outlines(path: Path) -> bool:
    """Whether a file's name, or else its content, is that of outlines in any format."""
    if _is_named_as_outlines(path):
        return True
    try:
        if path.suffix.lower() == ".zip":
            with ZipFile(path) as archive:
                return bool(_outline_members(archive))
        return path.suffix.lower() in VAGUE_SUFFIXES and bool(
            OUTLINE_MARK.search(unpacked(path, HEAD_BYTES)[1])
        )
    except (OSError, *DAMAGED_ARCHIVE):
        return path.suffix.lower() in ARCHIVE_SUFFIXES  # so that its reader says what is wrong


def has_reader(path: PurePath) -> bool:
    return path.suffix.lower() in OUTLINE_SUFFIXES + ARCHIVE_SUFFIXES


def outlines_stem(path: PurePath) -> str:
    """A file's name up to the suffix of its format: `a.svs` for `a.svs.geojson.gz`."""
    inner = PurePath(path.stem)
    is_packed = path.suffix.lower() in ARCHIVE_SUFFIXES and inner.suffix.lower() in OUTLINE_SUFFIXES
    return inner.stem if is_packed else path.stem


def unpacked(path: Path, most_bytes: int) -> tuple[str, bytes]:
    """The suffix and the first bytes of a file, or of the one file of outlines that it packs."""
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as stream:
            return PurePath(path.stem).suffix.lower(), stream.read(most_bytes)
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            return path.suffix.lower(), file.read(most_bytes)
    with ZipFile(path) as archive:
        if len(members := _outline_members(archive)) != 1:
            raise BadZipFile(f"it holds {len(members)} files of outlines, where one is needed")
        if members[0].compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # which unpack in steps
            raise BadZipFile("its compression is not the usual Deflate")
        with archive.open(members[0].filename) as member:
            return PurePath(members[0].filename).suffix.lower(), member.read(most_bytes)


def _is_named_as_outlines(path: PurePath) -> bool:
    last, before = path.suffix.lower(), PurePath(path.stem).suffix.lower()
    return last in OUTLINE_SUFFIXES + FOREIGN_SUFFIXES or before in OUTLINE_SUFFIXES


def _outline_members(archive: ZipFile) -> list[ZipInfo]:
    """macOS packs a hidden file beside each."""
    paths = {member: PurePath(member.filename) for member in archive.infolist()}
    return [m for m, path in paths.items() if _is_named_as_outlines(path) and path.name[0] != "."]
