"""Reads a text file, gzipped or not, and names what is wrong with it."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from charset_normalizer import CharsetMatch, from_bytes

from lungtmb.errors import InputError

# Excel's "CSV UTF-8", "Unicode Text" and plain "CSV".
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MOST_CHAOS = 0.2  # the library's own limit. Other alphabets read as Windows-1252 exceed it
GZIP_MAGIC = b"\x1f\x8b"
SAMPLE_BYTES = 1024


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Opens a file to read its bytes, unpacked if it is gzipped."""
    try:
        with path.open("rb") as start:
            packed = start.read(len(GZIP_MAGIC)) == GZIP_MAGIC
        with (gzip.open if packed else open)(path, "rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path.name}: is a damaged or incomplete gzip file") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error


def decode(path: Path, content: bytes) -> str:
    """The text of a whole file, in which every line ends in a line feed."""
    match = _best_match(content)
    if match is None or (match.encoding == "cp1252" and match.chaos > MOST_CHAOS):
        raise InputError(
            f"{path.name}: is not text in UTF-8, UTF-16 or Windows-1252. "
            'Save it as "CSV UTF-8" or as .xlsx'
        )
    return io.StringIO(str(match), newline=None).read()


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens a large text file, of which only ASCII matters. Stray bytes are replaced."""
    with open_bytes(path) as file:
        match = _best_match(file.read(SAMPLE_BYTES))
        file.seek(0)
        is_wide = match is not None and match.encoding == "utf_16"
        yield io.TextIOWrapper(file, "utf_16" if is_wide else "utf_8_sig", errors="replace")


def _best_match(content: bytes) -> CharsetMatch | None:
    """The first encoding that fits. Ranked by looks, UTF-8 may pass for Windows-1252."""
    fits = from_bytes(content, threshold=math.inf, cp_isolation=ENCODINGS)
    return min(fits, key=lambda match: ENCODINGS.index(match.encoding), default=None)
