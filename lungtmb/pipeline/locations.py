"""Where a study keeps things. Stage outputs are relative to the working directory."""

import os
from pathlib import Path

SYNTHETIC = "synthetic"
WORK_VARIABLE = "LUNGTMB_WORK"
SCHEDULER_VARIABLE = "LUNGTMB_SCHEDULER"
STAGE_VARIABLE = "LUNGTMB_STAGE"  # set by a running stage


def local_folder() -> Path:
    # DVC_ROOT stays the real study when an experiment runs in a temporary copy.
    return Path(os.environ.get("DVC_ROOT", ".")) / "local"


def work_folder() -> Path:
    return Path(os.environ.get(WORK_VARIABLE) or local_folder() / "work")


def output_folder(stage: str) -> Path:
    return Path("data") / stage


def data_docs_folder(stage: str) -> Path:
    """An output apart from the stage's own folder, so that no later stage depends on the pages."""
    return Path("data/data_docs") / stage


def inputs_folder(source: str) -> Path:
    """The folder that the names under `inputs` in `params.yaml` are relative to."""
    return output_folder("synthesize") if source == SYNTHETIC else local_folder() / "inputs"
