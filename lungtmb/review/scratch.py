"""The two commits under review, and the throwaway repository in which they are rerun.

What runs there prints only to a log.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, TextIO

from dvc.config import Config, ConfigError

from lungtmb.errors import InputError, LungtmbError
from lungtmb.pipeline.locations import SCHEDULER_VARIABLE, WORK_VARIABLE
from lungtmb.pipeline.params import read_yaml
from lungtmb.study.git import AS_LUNGTMB, git

ANY_STATUS = range(256)
DVC_FAILURE = re.compile(r"failed to reproduce '(\w+)'")
STAGE_FAILED = "The stage `{}` failed"


class StepError(LungtmbError):
    """A command failed. The message may be published; the command's output may not."""


def commits_to_review(study: Path, base: str) -> tuple[str, str]:
    """The commit at which HEAD left `base`, and HEAD.

    Later work on `base` is thus not credited to the branch.
    """
    if not (study / "dvc.yaml").is_file() or not (study / ".git").exists():
        raise InputError("Run this in the top folder of a study's Git repository.")
    tip = _git(study, "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}")
    if not tip:
        raise InputError(f"Git knows no branch or commit {base!r}. `git branch` lists them.")
    start, head = _git(study, "merge-base", tip, "HEAD"), _git(study, "rev-parse", "HEAD")
    if not start:
        raise InputError(f"HEAD shares no commit with {base!r}. Try `git fetch --unshallow`.")
    if start == head:
        raise InputError(f"HEAD adds no commit to {base!r}. Commit the change on a branch first.")
    return start, head


def has_uncommitted_changes(study: Path) -> bool:
    """Whether a file that Git tracks differs from HEAD."""
    return bool(_git(study, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no"))


def default_remote(study: Path) -> dict[str, Any] | None:
    """The settings of DVC's default remote, credentials included, or None if there is none."""
    try:
        config = Config(str(study / ".dvc")).read()
    except ConfigError as error:  # its message would quote the line, which may be a password
        raise InputError("DVC cannot read its configuration. See `dvc config --list`.") from error
    name = config["core"].get("remote")
    if name and name not in config["remote"]:
        raise InputError("DVC's default remote is not defined. See `dvc remote list`.")
    return dict(config["remote"][name]) if name else None


class Scratch:
    """A throwaway Git and DVC repository, whose commands print only to a log."""

    def __init__(self, parent: Path, log: TextIO) -> None:
        self.folder, self._log = parent / "study", log
        self.folder.mkdir()
        # These would point Git and the stages at the real study, or at workers that run its code.
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("DVC_ROOT", SCHEDULER_VARIABLE) and not name.startswith("GIT_")
        }
        self._environment |= {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "DVC_SITE_CACHE_DIR": str(parent / "state"),
            # Apart from the entries of real studies, which pruning must go on protecting.
            WORK_VARIABLE: str(Path(os.environ.get(WORK_VARIABLE) or parent, "review").resolve()),
        }

    def run(self, *command: str, failure: str) -> str:
        """What a command prints. If it fails, `StepError` names the stage or says `failure`."""
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        print(f"$ {shlex.join(command)}", done.stdout, done.stderr, sep="\n", file=self._log)
        if done.returncode:
            raise StepError(self._failed_stage(done.stderr) or failure)
        return done.stdout

    def git(self, *arguments: str) -> str:
        """What a Git command prints."""
        return self.run("git", *AS_LUNGTMB, *arguments, failure=f"`git {arguments[0]}` failed")

    def dvc(self, *arguments: str) -> str:
        """What a DVC command prints."""
        return self.run("dvc", *arguments, failure=f"`dvc {arguments[0]}` failed")

    def run_unrecorded(self, *stages: str) -> None:
        """Runs stages without DVC, which takes longer to rewrite `dvc.lock` than they take."""
        for stage in stages:
            self.run("python", "-m", f"stages.{stage}", failure=STAGE_FAILED.format(stage))

    def fetch(self, study: Path, commits: list[str], remote: dict[str, Any] | None) -> None:
        """Starts the repository with these commits of the study, and with its DVC remote."""
        self.git("init", "--quiet")
        self.git("fetch", "--quiet", "--depth=1", "--no-tags", str(study.resolve()), *commits)
        with Config(str(self.folder / ".dvc")).edit("local") as config:
            config["cache"]["dir"] = str(self.folder / ".dvc/cache")  # never the study's shared one
            if remote:
                config["core"]["remote"], config["remote"]["review"] = "review", remote

    def checkout(self, commit: str) -> None:
        """Makes the workspace that of a commit, keeping only what Git ignores."""
        self.git("checkout", "--quiet", "--force", "--detach", commit)
        self.git("clean", "--quiet", "--force", "-d", "--exclude=.dvc")

    def keep_as(self, branch: str) -> None:
        """Commits the workspace as a new branch."""
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", branch)
        self.git("branch", branch)

    def _failed_stage(self, errors: str) -> str | None:
        """A sentence that names the stage, if `dvc.yaml` has it: errors may hold users' text."""
        named = DVC_FAILURE.findall(errors)
        if named and named[-1] in read_yaml(self.folder / "dvc.yaml")["stages"]:
            return STAGE_FAILED.format(named[-1])
        return None


def _git(study: Path, *arguments: str) -> str:
    """What Git prints, which is nothing if it has no answer."""
    return git(study, *arguments, statuses=ANY_STATUS).strip()
