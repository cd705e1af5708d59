"""The two ways to rerun a revision: on the remote's per-case tables, or on synthetic data."""

import shutil
from typing import Protocol

from ruamel.yaml import YAML

from lungtmb.pipeline.locations import output_folder
from lungtmb.pipeline.params import PARAMS_FILE, read_yaml
from lungtmb.report.quoting import code
from lungtmb.review.scratch import Scratch, StepError
from lungtmb.review.smoke import Side, changed_keys, smoke_params
from lungtmb.study.profiles import read_profile

BEFORE, AFTER = "before", "after"  # the scratch branches that hold the reruns
MASKED = (
    "**The figures below do not show the change to {}.** "
    "A small synthetic run needs its own value there, and used it on both sides."
)


class Route(Protocol):
    notes: list[str]  # what the reruns cannot show, in Markdown

    def rerun(self, commit: str) -> None:
        """Leaves the commit's results in the scratch workspace."""

    def validate(self) -> None:
        """Passes the last rerun's cohort and splits through the gate."""


class FromRemote:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self.notes: list[str] = []  # the comparison itself names earlier stages that are stale

    def rerun(self, commit: str) -> None:
        self._scratch.checkout(commit)
        if not (self._scratch.folder / "dvc.lock").exists():
            raise StepError("It has no committed results")
        self._pull("features")  # the comparison reads the calibration cells from the remote
        self._scratch.dvc("repro", "--single-item", "--force", "stage_two")
        self._scratch.run_unrecorded("evaluate_tmb")

    def validate(self) -> None:
        self._pull("cohort")
        self._scratch.run_unrecorded("validate", "split")

    def _pull(self, stage: str) -> None:
        self._scratch.run(
            *("dvc", "pull", "--force", stage),  # given a folder, DVC reads its lock twice as often
            failure=f"The DVC remote did not give {code(output_folder(stage).as_posix())}. "
            "Run `dvc push`, or check the remote's settings",
        )


class OnSyntheticData:
    def __init__(self, scratch: Scratch, base: str, head: str) -> None:
        self._scratch = scratch
        before, after = self._read(base), self._read(head)
        reduced = smoke_params(before, after)
        self._params = dict(zip((base, head), reduced, strict=True))
        tested = changed_keys(*reduced)
        masked = [key for key in changed_keys(before.params, after.params) if key not in tested]
        self.notes = [MASKED.format(", ".join(map(code, masked)))] if masked else []
        self._has_run = False

    def rerun(self, commit: str) -> None:
        self._scratch.checkout(commit)
        # The committed results may be real, and must not pass for these.
        shutil.rmtree(self._scratch.folder / "metrics", ignore_errors=True)
        (self._scratch.folder / "dvc.lock").unlink(missing_ok=True)
        if self._has_run:  # so that only what the change touches runs again
            self._scratch.git("checkout", BEFORE, "--", "dvc.lock", "metrics")
        YAML().dump(self._params[commit], self._scratch.folder / PARAMS_FILE)
        self._scratch.dvc("repro")
        self._has_run = True

    def validate(self) -> None:
        """The whole pipeline has run, gate and all."""

    def _read(self, commit: str) -> Side:
        self._scratch.checkout(commit)
        folder = self._scratch.folder
        if not (folder / "profiles/smoke.yaml").is_file():
            raise StepError("The study has no `profiles/smoke.yaml`")
        return Side(read_yaml(folder / PARAMS_FILE), read_profile(folder, "smoke"))
