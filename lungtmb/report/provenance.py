"""What is needed to run the study again: commit, versions and parameters."""

import json
import platform
import subprocess
import tomllib
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import pandas as pd

from lungtmb.pipeline.params import flattened
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.report.blocks import Block, Table
from lungtmb.report.wording import Row

PACKAGES = [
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
RECIPE = ["params.yaml", "dvc.yaml", "lungtmb", "stages"]


def commit() -> str:
    """A sentence that names the last commit of the code and parameters.

    That is not HEAD, or committing a run's results would change the report that is one of them.
    """
    last = _git("log", "-1", "--no-show-signature", "--format=%H", "--", *RECIPE)
    if not last:
        return "The study had no Git commit when this report was written."
    changes = "with" if _git("status", "--porcelain", "--", *RECIPE) else "with no"
    return f"Code and parameters are those of Git commit {last}, {changes} uncommitted changes."


def own_version() -> str:
    """The version of the study's own copy of lungtmb, which it runs whichever is installed."""
    if not (file := CODE_ROOT / "pyproject.toml").exists():  # the installed one, outside a study
        return version("lungtmb")
    return str(tomllib.loads(file.read_text("utf-8"))["project"]["version"])


def versions() -> Iterator[Block]:
    """The table of the versions of lungtmb, Python and the main libraries."""
    found = {"lungtmb": own_version(), "Python": platform.python_version()}
    found |= {name: version(name) for name in PACKAGES}
    values = pd.DataFrame(found.items(), columns=["Software", "Version"])
    yield Table("versions", "Software", "Where the report was written.", values, values)


def parameters(params: Row) -> Iterator[Block]:
    """The table of every parameter's value."""
    shown = partial(json.dumps, ensure_ascii=False, default=str)
    rows = [(key, shown(value)) for key, value in flattened(params).items()]
    values = pd.DataFrame(rows, columns=["Parameter", "Value"])
    yield Table("parameters", "params.yaml", "", values, values)


def _git(*arguments: str) -> str:
    """Empty if Git is absent or fails."""
    try:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
