"""Reads one tensor that `torch.save` wrote, without PyTorch.

The file holds a pickle, which names functions to call, and the tensor's bytes. No name in it is
ever imported: the few that describe a plain tensor get stand-ins, and any other is refused.
"""

import pickle
import struct
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

STORAGE_TYPES = {
    "HalfStorage": np.dtype("<f2"),
    "BFloat16Storage": np.dtype(bfloat16),
    "FloatStorage": np.dtype("<f4"),
    "DoubleStorage": np.dtype("<f8"),
}
OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
ZIP_MEMBER_HEADER = struct.Struct("<26xHH")  # ends on the lengths of the two fields that follow
PLAIN_TENSOR = "save the tiles' features alone, as one tensor of floats"


class _Tensor(NamedTuple):
    """The arguments of PyTorch's `_rebuild_tensor_v2`. Offset and strides count numbers."""

    storage: tuple[Any, ...]  # "storage", its type, its key, and more
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _RefusedError(ValueError):
    """The file holds something other than a plain tensor."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch", storage if storage in STORAGE_TYPES:
                return storage
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _Tensor(*arguments[:4])
            case "collections", "OrderedDict":  # the tensor's empty list of hooks
                return dict
        raise _RefusedError(f"it holds {f'{module}.{name}'!r}, which is not read; {PLAIN_TENSOR}")

    def persistent_load(self, pid: Any) -> Any:
        return pid


def read_tensor(path: Path) -> NDArray[Any]:
    """The tensor in a `.pt` file, mapped and not loaded. Raises `ValueError` for anything else."""
    try:
        with path.open("rb") as file:
            if (head := file.peek()).startswith(b"version http"):  # as in HIPT's later commits
                raise _RefusedError("it is a Git LFS pointer; download the file that it stands for")
            tensor, start, end = (_in_zip if head.startswith(b"PK") else _in_old_format)(file)
        dtype = STORAGE_TYPES[tensor.storage[1]]
        strides = [step * dtype.itemsize for step in tensor.strides]
        stored = np.memmap(path, mode="r")[start:end]
        return np.ndarray(tensor.shape, dtype, stored, tensor.offset * dtype.itemsize, strides)
    except _RefusedError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError("not a PyTorch file, cut short, or not readable") from error


def _in_zip(file: IO[bytes]) -> tuple[_Tensor, int, int | None]:
    """The tensor and where its storage starts and ends, as PyTorch has saved it since 1.6."""
    with zipfile.ZipFile(file) as archive:
        members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        tensor = _plain(_Unpickler(archive.open(members["data.pkl"])).load())
        storage = members[f"data/{tensor.storage[2]}"]
        big_endian = "byteorder" in members and archive.read(members["byteorder"]) != b"little"
    if big_endian or storage.compress_type != zipfile.ZIP_STORED:
        raise _RefusedError("it is compressed or big-endian; save it again with torch.save")
    file.seek(storage.header_offset)
    lengths = ZIP_MEMBER_HEADER.unpack(file.read(ZIP_MEMBER_HEADER.size))
    start = file.tell() + sum(lengths)
    return tensor, start, start + storage.file_size


def _in_old_format(file: IO[bytes]) -> tuple[_Tensor, int, int | None]:
    """The same for earlier versions: five pickles, the storage's length in 8 bytes, and itself."""
    if _Unpickler(file).load() != OLD_FORMAT_MAGIC:
        raise _RefusedError(f"torch.save did not write it; {PLAIN_TENSOR}")
    _version, _machine, tensor, _keys = (_Unpickler(file).load() for _ in range(4))
    return _plain(tensor), file.tell() + 8, None


def _plain(content: object) -> _Tensor:
    if not isinstance(content, _Tensor):
        raise _RefusedError(f"it holds a {type(content).__name__}; {PLAIN_TENSOR}")
    return content
