"""What a review reads from the user's study: two commits and the remote. It changes nothing."""

from pathlib import Path
from typing import Any

from dvc.config import Config, ConfigError

from lungtmb.errors import InputError
from lungtmb.study.git import git

ANY_STATUS = range(256)


def commits_to_review(study: Path, base: str) -> tuple[str, str]:
    """From where HEAD left `base`, so that later work there is not credited to this branch."""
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
    return bool(_git(study, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no"))


def default_remote(study: Path) -> dict[str, Any] | None:
    """Its settings, with credentials and with relative paths resolved."""
    try:
        config = Config(str(study / ".dvc")).read()
    except ConfigError as error:  # its message would quote the line, which may be a password
        raise InputError("DVC cannot read its configuration. See `dvc config --list`.") from error
    name = config["core"].get("remote")
    if name and name not in config["remote"]:
        raise InputError("DVC's default remote is not defined. See `dvc remote list`.")
    return dict(config["remote"][name]) if name else None


def _git(study: Path, *arguments: str) -> str:
    """Empty if Git has no answer."""
    return git(study, *arguments, statuses=ANY_STATUS).decode(errors="replace").strip()
