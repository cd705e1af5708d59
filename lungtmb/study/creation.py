"""Makes a study outside the checkout: its own Git and DVC repository, with its own code."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lungtmb.errors import InputError
from lungtmb.pipeline.params import PARAMS_FILE, read_yaml
from lungtmb.study.git import git
from lungtmb.study.profiles import read_profile, set_params, synthetic_inputs
from lungtmb.study.release import RECORD, pack, running_files, running_release

# Not copied, since a checkout's may name its user's remote.
DVC_CONFIG = b"[core]\n    analytics = false\n    check_update = false\n"
# DVC experiments need a commit, and Git may not know the user's name yet.
FIRST_COMMIT = [
    *("-c", "user.name=lungtmb", "-c", "user.email=", "-c", "commit.gpgsign=false"),
    *("commit", "--quiet", "--no-verify", "--message", "Start the study"),
]


def create_study(study: Path, profile: str) -> None:
    files = running_files() | {".dvc/config": DVC_CONFIG, RECORD: pack(running_release())}
    try:
        with _all_or_nothing(study.resolve()):
            for name, content in files.items():
                (study / name).parent.mkdir(parents=True, exist_ok=True)
                (study / name).write_bytes(content)
            (study / "local" / "inputs").mkdir(parents=True)
            defaults = synthetic_inputs(read_yaml(study / PARAMS_FILE))
            set_params(study, defaults | read_profile(study, profile))
            for command in (
                ["init", "--quiet", "--initial-branch=main"],
                ["add", "--all", "--force"],
                FIRST_COMMIT,
            ):
                git(study, *command)
    except OSError as error:
        raise InputError(f"{study} cannot be made: {error.strerror}") from error


@contextmanager
def _all_or_nothing(folder: Path) -> Iterator[None]:
    """Fills `folder` in place, since it may be the working directory or a mount point."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        hint = " To update its code, add --upgrade." if (folder / "stages").is_dir() else ""
        raise InputError(f"{folder} already exists and is not an empty folder.{hint}")
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        for path in folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        for path in new_folders:
            if not any(path.iterdir()):
                path.rmdir()
        raise
