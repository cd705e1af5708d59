"""Imports TensorFlow quietly, with its faster CPU kernels. Call before any other import of it."""

import os
import platform
import sys
import threading
from importlib import import_module

from lungtmb.pipeline.parallel import core_count, thread_count
from lungtmb.pipeline.process import OWN_PROCESS

STDERR = 2
POOL_VARIABLE = "TF_NUM_INTEROP_THREADS"
THREADS_PER_FIT = 2  # of that pool: with fewer, a training step would wait for itself for ever
# Keras imports these if it can, for its wrappers, plots and audio, which takes over a second.
KERAS_EXTRAS = ("sklearn", "matplotlib", "matplotlib.pyplot", "scipy.signal")

_REDIRECTING = threading.Lock()  # or a second thread would restore the stream that shows nothing


class _WithoutExtras:
    """An import hook that refuses Keras's extras to the thread that made it, and to no other."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name in KERAS_EXTRAS and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(name)


def start_tensorflow() -> None:
    """Sets TensorFlow's environment variables, and imports it without its banners.

    Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own messages. In a stage or a command, Keras
    starts without `keras.wrappers` and `keras.visualization`. A user's program gets all of it.
    """
    fits = 1 if "tensorflow" in sys.modules else 2  # it may be too late to make room for a second
    os.environ.setdefault(POOL_VARIABLE, str(max(fits * THREADS_PER_FIT, thread_count())))
    # TensorFlow ignores a container's quota. Not `thread_count`, which must change no rounding.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(core_count()))
    if platform.machine() == "x86_64":  # where oneDNN is often off by default
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    # Its native libraries print banners before they read that setting.
    with _REDIRECTING:
        if "tensorflow" in sys.modules:
            return
        stderr = os.dup(STDERR)
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), STDERR)
        hook = _WithoutExtras()
        if OWN_PROCESS.is_set():  # new lists, since another thread may be going through the old one
            sys.meta_path = [hook, *sys.meta_path]
        try:
            import_module("tensorflow")
        finally:
            sys.meta_path = [each for each in sys.meta_path if each is not hook]
            os.dup2(stderr, STDERR)
            os.close(stderr)
