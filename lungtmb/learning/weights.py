"""Files of pretrained weights: their download, their checksum, and the tensors in them.

Only safetensors files are read. They hold numbers and names, so loading one runs no code.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from lungtmb.errors import InputError
from lungtmb.pipeline.files import file_sha256

HUB_FILE = "model.safetensors"
FLOAT_TYPES = {"F16", "BF16", "F32", "F64"}
PYTORCH_STARTS = (b"PK\x03\x04", b"\x80\x02")  # a zip archive, or a bare pickle
CONVERSION = (
    'python -c "import torch, safetensors.torch as s; '
    "w = torch.load('pytorch_model.bin', map_location='cpu', weights_only=True); "
    "s.save_file({k: v.contiguous().clone() for k, v in w.items()}, 'model.safetensors')\""
)
HOW_TO_CONVERT = (
    "lungtmb opens no PyTorch checkpoint, because one can run code. Convert it once, in any "
    f"environment with torch and safetensors, and give the new file:\n  {CONVERSION}"
)


def download(repository: str, file: str, remedy: str, sha256: str | None = None) -> Path:
    """A file of a Hugging Face repository, in the cache that all Hugging Face tools share.

    The file of that `sha256` is taken from the cache, whatever the repository holds by now.
    Raises `InputError` if it cannot be had. `remedy` says how to do without the download.
    """
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from huggingface_hub import constants, errors, hf_hub_download

    blobs = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "blobs")
    if sha256 and (blobs / sha256).is_file():  # the cache names large files by their checksums
        return (blobs / sha256).resolve()
    page = f"https://huggingface.co/{repository}"
    try:
        return Path(hf_hub_download(repository, file)).resolve()
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repository} is gated: its makers decide who may download it. Sign in at {page} "
            "and ask for access. Once it is granted, run `hf auth login` on this machine, or set "
            "HF_TOKEN to a token of that account which may read gated repositories.",
            remedy,
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        advice = [f"If {page} has a .bin file, download that.", HOW_TO_CONVERT]
        raise InputError(
            f"{repository} has no {file}.", *(advice if file == HUB_FILE else []), remedy
        ) from error
    except (OSError, errors.HTTPError, errors.HFValidationError) as error:
        raise InputError(
            f"{file} of {repository} could not be fetched from Hugging Face: {error}",
            f"Check the name and the network. {remedy}",
        ) from error


def checked_sha256(path: Path, expected: str | None, remedy: str) -> str:
    """The SHA-256 of a file of weights.

    Raises `InputError`, ending in `remedy`, if another is `expected`.
    """
    try:
        found = file_sha256(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if expected and found != expected:
        raise InputError(f"{path} has the SHA-256 {found}, not {expected}. {remedy}")
    return found


class Tensors:
    """The tensors of a safetensors file, which are read one at a time and ticked off.

    Opening raises `InputError` for a file of any other kind.
    """

    _file: Any  # safetensors does not type its methods

    def __init__(self, path: Path) -> None:
        import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16, which is slow

        try:
            with path.open("rb") as file:
                is_pytorch = file.read(4).startswith(PYTORCH_STARTS)
            self._file = safe_open(path, "numpy", backend="pread")
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
        except SafetensorError as error:
            advice = HOW_TO_CONVERT if is_pytorch else "If it was cut short, fetch it again."
            raise InputError(f"{path} is not a safetensors file ({error}). {advice}") from error
        self.path = path
        self.untaken = set[str](self._file.keys())
        self.shapes = {n: tuple(self._file.get_slice(n).get_shape()) for n in self.untaken}

    def require_floats(self, names: Iterable[str]) -> None:
        """Raises `InputError` if any of these tensors is quantised."""
        for name in names:
            if (kind := self._file.get_slice(name).get_dtype()) not in FLOAT_TYPES:
                raise InputError(f"{self.path} holds {name} as {kind}. Use unquantised weights.")

    def take(self, name: str) -> NDArray[np.float32]:
        """A tensor's values. Raises `KeyError` if there is none, or it was taken before."""
        self.untaken.remove(name)
        self.require_floats([name])
        return np.asarray(self._file.get_tensor(name), np.float32)
