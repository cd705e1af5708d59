"""Opens a text file, gzipped or not, and names what is wrong with it."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from lungtmb.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    try:
        with path.open("rb") as start:
            packed = start.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        with (gzip.open if packed else open)(
            path, "rt", encoding="utf-8-sig", errors=errors
        ) as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(
            f'{path.name}: is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx'
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path.name}: is a damaged or incomplete gzip file") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
