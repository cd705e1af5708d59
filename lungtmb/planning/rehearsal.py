"""Runs a study's own stages in a scratch copy, so that nothing that DVC tracks is changed.

The copy shares the study's inputs and work store, as a DVC experiment does.
"""

import filecmp
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

from lungtmb.errors import LungtmbError
from lungtmb.pipeline.deferring import deferred_work, deferring
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.locations import (
    SCHEDULER_VARIABLE,
    WORK_VARIABLE,
    output_folder,
    work_folder,
)
from lungtmb.pipeline.params import PARAMS_FILE, read_yaml
from lungtmb.pipeline.stage import STATUS_FILE, declared_paths
from lungtmb.pipeline.timings import read_timings
from lungtmb.planning.costs import Cost, run_module


class Attempt(NamedTuple):
    """A stage's run, up to its end or to the first work that was deferred."""

    cost: Cost
    peak_gb: float
    lacking: Counter[str]  # entries of the store, by kind; none if it finished


class Rehearsal:
    """The scratch copy, which is the working directory. Take the stages in their order."""

    def __init__(self, study: Path) -> None:
        self.study = study
        self.stages: dict[str, Any] = read_yaml(study / "dvc.yaml")["stages"]
        self.last_run = read_timings()
        self._changed = _changed_stages(study)
        self._unknown: list[Path] = []  # outputs that only the real run will give

    def is_to_do(self, name: str) -> bool:
        """Whether DVC will run a stage, or may have to."""
        deps = declared_paths(self.stages[name].get("deps", []))
        return name in self._changed or any(map(self._may_change, deps))

    def keep(self, name: str) -> None:
        """Takes over a stage's present output, as links. Writing a file replaces its link."""
        if (folder := self.study / output_folder(name)).is_dir():
            shutil.copytree(folder, output_folder(name), copy_function=os.symlink)

    def attempt(self, name: str, *allowed: str) -> Attempt:
        """Runs a stage with all but `allowed` kinds of work deferred. Raises if it fails."""
        with deferring(but=allowed):
            (succeeded, output), cost, peak_gb = run_module(f"stages.{name}")
        if not succeeded and not deferred_work(output):
            raise LungtmbError(output)
        return Attempt(cost, peak_gb, deferred_work(output))

    def assume_run(self, name: str, not_run: str | None = None) -> None:
        """Notes that a stage's outputs are unknown, and tells later stages whether it will run."""
        declared = self.stages[name]
        self._unknown += declared_paths([*declared.get("outs", []), *declared.get("metrics", [])])
        write_json(output_folder(name) / STATUS_FILE, {"not_run": not_run})

    def is_known(self, name: str) -> bool:
        """Whether the copy holds a stage's true output."""
        return output_folder(name) not in self._unknown

    def _may_change(self, dep: Path) -> bool:
        if any(map(dep.is_relative_to, self._unknown)):
            return True
        files = filter(Path.is_file, [dep, *dep.rglob("*")] if dep.parts[0] == "data" else [])
        return not all((self.study / f).exists() and filecmp.cmp(f, self.study / f) for f in files)


@contextmanager
def rehearsing() -> Iterator[Rehearsal]:
    """A scratch copy of the study in the working directory. All its work stays on this machine."""
    study = Path.cwd()
    variables = {"DVC_ROOT": str(study)}
    if os.environ.get(WORK_VARIABLE):
        variables[WORK_VARIABLE] = str(work_folder().absolute())
    with patch.dict(os.environ, variables), TemporaryDirectory() as scratch:
        os.environ.pop(SCHEDULER_VARIABLE, None)
        for name in ("dvc.yaml", PARAMS_FILE, "lungtmb", "stages"):
            Path(scratch, name).symlink_to(study / name)
        rehearsal = Rehearsal(study)
        with chdir(scratch):
            yield rehearsal


def _changed_stages(study: Path) -> set[str]:
    command = [sys.executable, "-m", "dvc", "status", "--json"]
    status = subprocess.run(command, cwd=study, capture_output=True, text=True, check=False)
    if status.returncode:
        raise LungtmbError(f"DVC cannot tell what is still to do:\n{status.stderr.strip()}")
    return set(json.loads(status.stdout))
