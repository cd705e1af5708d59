"""Runs Git in a folder."""

import os
import shutil
import subprocess
from collections.abc import Container
from pathlib import Path

from lungtmb.errors import LungtmbError

# Options for a commit of our own: Git may not know the user's name, and their hooks do not apply.
AS_LUNGTMB = (
    *("-c", "user.name=lungtmb", "-c", "user.email="),
    *("-c", "commit.gpgsign=false", "-c", f"core.hooksPath={os.devnull}"),
)
# Git sets these for its hooks, and they would point a command at another repository.
REDIRECTIONS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}


def git(folder: Path, *arguments: str, statuses: Container[int] = (0,), **variables: str) -> str:
    """What Git prints when run in `folder`, with any further environment variables.

    Raises `LungtmbError` if its exit status is not among `statuses`.
    """
    if not shutil.which("git"):
        raise LungtmbError("A study needs Git, and there is no `git` on PATH. Install it first.")
    inherited = {name: value for name, value in os.environ.items() if name not in REDIRECTIONS}
    done = subprocess.run(
        ["git", *arguments],
        cwd=folder,
        env=inherited | variables,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode not in statuses:
        raise LungtmbError(f"Git failed: {done.stderr.strip()}")
    return done.stdout
