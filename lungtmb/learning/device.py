"""Says which device networks run on, why that is no GPU, and what to do when its memory runs out.

`python -m lungtmb.learning.device` prints the GPU, or fails with the reason that there is none.
Nothing here shapes a result, so the work store leaves this module out of its keys.
"""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import distributions
from typing import Any

from lungtmb.errors import LungtmbError
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.locations import ALLOW_CPU_VARIABLE
from lungtmb.pipeline.parallel import thread_count

# Floating-point operations in the whole fit of one network: many hours on a few cores.
GPU_SIZE_FLOP = 1e15
DRIVER_LIBRARY, CUDA_VERSION = "libcuda.so.1", 12
OLDEST_COMPUTE_CAPABILITY = 6  # that TensorFlow's wheel has kernels for
# cuDNN reports a lack of working memory under other kinds of error than TensorFlow's own.
SIGNS_OF_NO_MEMORY = ("out of memory", "OUT_OF_MEMORY", "RESOURCE_EXHAUSTED", "ALLOC_FAILED")


def describe_device() -> str:
    """The device that networks run on in this process, in a few words."""
    config = _tensorflow().config
    if not (gpus := config.list_physical_devices("GPU")):
        return f"CPU ({thread_count()} threads)"
    details = config.experimental.get_device_details(gpus[0])
    capability = ".".join(map(str, details.get("compute_capability", ["unknown"])))
    return f"GPU ({details.get('device_name', gpus[0].name)}, compute capability {capability})"


def why_no_gpu() -> str | None:
    """Why TensorFlow sees no GPU here and what to do, without a full stop; None if it sees one."""
    if _tensorflow().config.list_physical_devices("GPU"):
        return None
    if (system := platform.system()) != "Linux":
        name = "macOS" if system == "Darwin" else system
        return f"TensorFlow uses NVIDIA cards on Linux and WSL2 only, and this is {name}"
    if not _tensorflow().test.is_built_with_cuda():
        return (
            f"this TensorFlow for {platform.machine()} was built without CUDA. "
            "Use x86-64 Linux, and the package `tensorflow` in place of `tensorflow-cpu`"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and (not visible.strip() or visible.startswith(("-", "NoDev"))):
        return (
            f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides every card. "
            "Unset it, or on a cluster ask for a GPU for this job"
        )
    return _fault_of_driver(visible) or _fault_of_libraries()


def require_gpu(name: str, flop: float) -> None:
    """Raises `LungtmbError` if a fit of `flop` operations needs a GPU, and none is seen here."""
    if flop < GPU_SIZE_FLOP or os.environ.get(ALLOW_CPU_VARIABLE) == "1":
        return
    if reason := why_no_gpu():
        raise LungtmbError(
            f"{name} needs a GPU: it takes {flop / 1e15:.1f} petaFLOP, which is hours or days "
            f"on a CPU.\nNo GPU was found on {platform.node()}: {reason}.\n"
            f"To train on the CPU all the same, set {ALLOW_CPU_VARIABLE}=1."
        )


@contextmanager
def explaining_memory_errors(work: str, remedy: str) -> Iterator[None]:
    """A context that turns TensorFlow's lack of memory into a `LungtmbError` with the remedy."""
    errors = _tensorflow().errors
    try:
        yield
    except errors.OpError as error:
        has_sign = any(sign in error.message for sign in SIGNS_OF_NO_MEMORY)
        if not has_sign and not isinstance(error, errors.ResourceExhaustedError):
            raise
        raise LungtmbError(
            f"{work} ran out of memory on the {describe_device()}. "
            f"If no other program is using that memory, {remedy}."
        ) from error


def _tensorflow() -> Any:
    if "tensorflow" not in sys.modules:
        start_tensorflow()
    return import_module("tensorflow")


def _fault_of_driver(visible: str | None) -> str | None:
    """What is wrong with NVIDIA's driver or its first card, by the driver's own account."""
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return (
            f"there is no NVIDIA driver ({DRIVER_LIBRARY}). If this machine has an NVIDIA card, "
            "install its driver; start a container with `--gpus all` or `--nv`"
        )
    if status := driver.cuInit(0):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        among = f" among CUDA_VISIBLE_DEVICES={visible}" if visible else ""
        return (
            f"the NVIDIA driver offers no card{among} ({(name.value or b'').decode() or status}). "
            "See what `nvidia-smi` says; after a driver update, restart the machine"
        )
    version = ctypes.c_int()  # 12040 for CUDA 12.4
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value // 1000 < CUDA_VERSION:
        return f"the NVIDIA driver is too old for TensorFlow's CUDA {CUDA_VERSION}. Update it"
    major, minor = ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    if major.value < OLDEST_COMPUTE_CAPABILITY:
        return (
            f"the card has compute capability {major.value}.{minor.value}, and TensorFlow needs "
            f"{OLDEST_COMPUTE_CAPABILITY}.0 or more. Use a newer card"
        )
    return None


def _fault_of_libraries() -> str:
    if not any(each.name.startswith("nvidia-cudnn") for each in distributions()):
        return (
            "TensorFlow's CUDA libraries are not installed. "
            "Run `make repro GPU=1`, or install lungtmb with its extra `gpu`"
        )
    return (
        "the driver offers a card, but TensorFlow does not support it or cannot load a CUDA "
        "library. To see which, run `TF_CPP_MIN_LOG_LEVEL=0 python -m lungtmb.learning.device`"
    )


if __name__ == "__main__":
    if reason := why_no_gpu():
        sys.exit(f"No GPU was found: {reason}.")
    print(describe_device())
