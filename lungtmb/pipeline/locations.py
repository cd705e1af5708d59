"""Where a study keeps things. Stage outputs are relative to the working directory."""

import os
from pathlib import Path

SYNTHETIC = "synthetic"
WORK_VARIABLE = "LUNGTMB_WORK"
SCHEDULER_VARIABLE = "LUNGTMB_SCHEDULER"
ALLOW_CPU_VARIABLE = "LUNGTMB_ALLOW_CPU"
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


def warn_if_experiments_would_hang(study: Path) -> None:
    """Prints a warning if DVC cannot run experiments in copies of the study, as its queue does.

    DVC writes the path of its cache into each copy as ASCII, and its queue hides the error.
    """
    if str(study.resolve()).isascii():
        return
    from dvc.config import Config

    cache = Config(str(study / ".dvc"))["cache"].get("dir")
    if not (cache and cache.isascii()):
        print(
            f"The path {study.resolve()} has an accent or another character outside ASCII. There "
            "`dvc exp run --queue` hangs and `--temp` fails, though `dvc repro` and plain "
            "`dvc exp run` work. To use them, move the study to a path without such characters."
        )
