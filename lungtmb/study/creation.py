"""Makes a study outside the checkout: its own Git and DVC repository, with its own code."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lungtmb.errors import InputError
from lungtmb.pipeline.params import PARAMS_FILE, read_yaml
from lungtmb.study.git import AS_LUNGTMB, git
from lungtmb.study.profiles import read_profile, set_params, synthetic_inputs
from lungtmb.study.release import RECORD, pack, running_files, running_release, write_files

# Not copied, since a checkout's may name its user's remote.
DVC_CONFIG = b"[core]\n    analytics = false\n    check_update = false\n"


def create_study(study: Path, profile: str) -> None:
    """Makes a study with the named profile in a new or empty folder. A failure leaves nothing."""
    files = running_files() | {".dvc/config": DVC_CONFIG, RECORD: pack(running_release())}
    try:
        with _all_or_nothing(study.resolve()):
            write_files(study, files)
            (study / "local" / "inputs").mkdir(parents=True)
            defaults = synthetic_inputs(read_yaml(study / PARAMS_FILE))
            set_params(study, defaults | read_profile(study, profile))
            git(study, "init", "--quiet", "--initial-branch=main")
            git(study, "add", "--all", "--force")
            # DVC experiments need a commit.
            git(study, *AS_LUNGTMB, "commit", "--quiet", "--message", "Start the study")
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
