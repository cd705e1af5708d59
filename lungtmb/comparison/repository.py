"""Opens a study's DVC repository at a revision, without a checkout."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.repo import Repo
from dvc.scm import RevError, resolve_rev

from lungtmb.errors import InputError

WORKSPACE = "workspace"
BRANCHES_SHOWN = 10


@contextmanager
def open_repository(study: Path, name: str = WORKSPACE) -> Iterator[Any]:
    try:
        root = Repo.find_root(str(study))
    except NotDvcRepoError as error:
        raise InputError("This is not a study. Run the command in one.") from error
    try:
        with Repo(root) as workspace:
            if name == WORKSPACE:
                yield workspace
                return
            # Old results are in today's cache and remote, which an old commit may not name.
            config = {key: workspace.config[key] for key in ("core", "cache", "remote")}
            with Repo(root, rev=_commit(workspace.scm, name), config=config) as repo:
                yield repo
    except DvcException as error:
        raise InputError(f"DVC cannot read the pipeline of {name!r}: {error}") from error


def _commit(git: Any, name: str) -> str:
    try:
        if not name:  # as from an unset variable; DVC would take it for HEAD
            raise RevError("empty revision")
        # DVC also resolves `main:dvc.lock`, to something that is no commit.
        return str(resolve_rev(git, resolve_rev(git, name) + "^{commit}"))
    except RevError as error:
        branches = git.list_branches()
        known = ", ".join(branches[:BRANCHES_SHOWN] + ["…"] * (len(branches) > BRANCHES_SHOWN))
        raise InputError(
            f"{name!r} is not one branch, tag, commit or finished experiment. The branches "
            f"are: {known}. `dvc exp list --all-commits` lists the experiments."
        ) from error
