"""Where a study keeps things. Stage outputs are relative to the working directory."""

import os
from pathlib import Path

SYNTHETIC = "synthetic"


def local_folder() -> Path:
    # DVC_ROOT stays the real study when an experiment runs in a temporary copy.
    return Path(os.environ.get("DVC_ROOT", ".")) / "local"


def work_folder() -> Path:
    return local_folder() / "work"


def output_folder(stage: str) -> Path:
    return Path("data") / stage


def data_docs_folder(stage: str) -> Path:
    """No stage's output: the pages carry the time, and must outlive a failed run."""
    return Path("data/data_docs") / stage


def inputs_folder(source: str) -> Path:
    """The folder that the names under `inputs` in `params.yaml` are relative to."""
    return output_folder("synthesize") if source == SYNTHETIC else local_folder() / "inputs"
