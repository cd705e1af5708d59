"""What is needed to run the study again: commit, versions and parameters."""

import json
import platform
import subprocess
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import pandas as pd

from lungtmb.report.blocks import Block, Table
from lungtmb.report.wording import Row

PACKAGES = [
    "lungtmb",
    "dvc",
    "tensorflow",
    "tensorflow-io",
    "keras",
    "openslide-python",
    "great-expectations",
    "scikit-learn",
    "scipy",
    "numpy",
    "pandas",
    "matplotlib",
]
WRITTEN_BY_A_RUN = ["dvc.lock", "metrics"]


def commit() -> str:
    head = _git("rev-parse", "--verify", "HEAD")
    if not head:
        return "The study had no Git commit when this report was written."
    changes = _git("status", "--porcelain", "--", ".", *(f":!{path}" for path in WRITTEN_BY_A_RUN))
    return f"Written at Git commit {head}, with {'' if changes else 'no '}uncommitted changes."


def versions() -> Iterator[Block]:
    found = {"Python": platform.python_version()} | {name: _version(name) for name in PACKAGES}
    values = pd.DataFrame(found.items(), columns=["Software", "Version"])
    yield Table("versions", "Software", "As installed where the report ran.", values, values)


def parameters(params: Row) -> Iterator[Block]:
    values = pd.DataFrame(_flattened(params), columns=["Parameter", "Value"])
    yield Table("parameters", "params.yaml", "", values, values)


def _flattened(params: Any, *keys: str) -> Iterator[tuple[str, str]]:
    if isinstance(params, dict) and params:
        for key, value in params.items():
            yield from _flattened(value, *keys, str(key))
    else:
        yield ".".join(keys), json.dumps(params, ensure_ascii=False, default=str)


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def _git(*arguments: str) -> str:
    """Empty if Git is absent or fails."""
    try:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
