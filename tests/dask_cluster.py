"""A real Dask cluster on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager


@contextmanager
def dask_cluster(folder, code, workers=1, prefix=()):
    """The scheduler's address, and its process and the workers'. They import from `code`."""
    address_file = folder / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", address_file]
    common += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--no-nanny", "--nthreads", "1"]
    # A worker starts with none of the settings that this process has made for TensorFlow.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    processes = [
        subprocess.Popen(
            [*prefix, sys.executable, "-m", "dask", *command, *common],
            cwd=folder,
            env=variables | {"PYTHONPATH": str(code)},
            stderr=subprocess.DEVNULL,
        )
        for command in [["scheduler", "--port", "0"], *workers * [worker]]
    ]
    try:
        while not (address_file.exists() and address_file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.1)
        yield json.loads(address_file.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
