"""Where a study keeps things. Stage outputs are relative to the working directory."""

import os
from pathlib import Path

SYNTHETIC = "synthetic"
WORK_VARIABLE = "LUNGTMB_WORK"
SCHEDULER_VARIABLE = "LUNGTMB_SCHEDULER"
STAGE_VARIABLE = "LUNGTMB_STAGE"  # set by a running stage


def local_folder() -> Path:
    """The study's folder for what neither Git nor DVC tracks."""
    # DVC_ROOT stays the real study when an experiment runs in a temporary copy.
    return Path(os.environ.get("DVC_ROOT", ".")) / "local"


def work_folder() -> Path:
    """The study's work store."""
    return Path(os.environ.get(WORK_VARIABLE) or local_folder() / "work")


def output_folder(stage: str) -> Path:
    """The folder that a stage owns."""
    return Path("data") / stage


def data_docs_folder(stage: str) -> Path:
    """The folder of a stage's validation pages, apart so that no later stage depends on them."""
    return Path("data/data_docs") / stage


def inputs_folder(source: str) -> Path:
    """The folder that the names under `inputs` in `params.yaml` are relative to."""
    return output_folder("synthesize") if source == SYNTHETIC else local_folder() / "inputs"
