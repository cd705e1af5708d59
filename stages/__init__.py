"""Sets up a stage's process, before the stage's imports, which take seconds."""

import os
import signal
import sys
from importlib import import_module
from importlib.util import find_spec

from lungtmb.pipeline.process import tune_process

INTERRUPTED = b"\nInterrupted. The next run continues from the work that was finished.\n"
SHOW_CURSOR = b"\x1b[?25h"  # which a progress bar hides


def _stop_at_once_on_ctrl_c() -> None:
    """Makes Ctrl-C kill the stage, which loses no work. An exception would wait for threads."""
    stderr = os.dup(sys.stderr.fileno())  # the original is closed off while TensorFlow loads

    def stop(number: int, _frame: object) -> None:
        os.write(stderr, (SHOW_CURSOR if os.isatty(stderr) else b"") + INTERRUPTED)
        os._exit(128 + number)

    signal.signal(signal.SIGINT, stop)


if sys.argv[0] == "-m":  # `python -m stages.NAME`, and not an import
    if not find_spec("great_expectations"):  # DVC runs whichever `python` is first on the PATH
        sys.exit(
            f"`python` is {sys.executable} here, which lacks lungtmb's libraries. "
            "Activate the environment in which you installed lungtmb, or run `make repro`."
        )
    _stop_at_once_on_ctrl_c()
    tune_process()
    import_module("lungtmb.pipeline.timings")  # which starts the clock
