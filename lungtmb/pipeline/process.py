"""Settings that spare a stage or a command time as it starts and ends."""

import atexit
import gc
import os
import threading

OWN_PROCESS = threading.Event()  # never set in a user's program or notebook


def tune_process() -> None:
    """Readies a process of lungtmb's own. Call it before any slow library is imported."""
    OWN_PROCESS.set()
    # Libraries make millions of lasting objects, which the collector would search again and again.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # OpenBLAS's idle threads would spin on the other cores after each small product.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Pydantic would read the metadata of every installed package to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
