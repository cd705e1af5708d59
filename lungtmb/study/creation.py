"""Makes a study outside the checkout: its own Git and DVC repository, with its own code."""

import shutil
import subprocess
from pathlib import Path

from lungtmb.errors import InputError
from lungtmb.pipeline.code import CODE_ROOT
from lungtmb.study.profiles import read_profile, set_params

FOLDERS = ["lungtmb", "stages", "profiles"]
FILES = [
    "dvc.yaml",
    "params.yaml",
    "data/README.md",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
]
# DVC experiments need a commit, and Git may not know the user's name yet.
FIRST_COMMIT = [
    *("-c", "user.name=lungtmb", "-c", "user.email=", "-c", "commit.gpgsign=false"),
    *("commit", "--quiet", "--message", "Start the study"),
]


def create_study(study: Path, profile: str) -> None:
    changes = read_profile(CODE_ROOT, profile)
    if study.exists() and (study.is_file() or any(study.iterdir())):
        raise InputError(f"{study} already exists and is not an empty folder.")
    for name in FOLDERS:
        shutil.copytree(
            CODE_ROOT / name, study / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in FILES:
        (study / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(CODE_ROOT / name, study / name)
    (study / "local" / "inputs").mkdir(parents=True)
    set_params(study, changes)
    for command in (["init", "--quiet"], ["add", "--all"], FIRST_COMMIT):
        subprocess.run(["git", *command], cwd=study, check=True)
