"""What tests do with a study: copy it, edit it, commit it, and run its stages without DVC.

`python -m tests.studies STAGE...` runs stages with the code of the study in the working directory.
"""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from lungtmb.pipeline.params import read_yaml
from lungtmb.pipeline.stage import Stage, declared_paths

GIT = ("git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
NO_SLIDES = dict.fromkeys(["inputs.slides", "inputs.slide_list", "inputs.annotations"])
# For tests that are about neither of stage two's searches.
NO_SEARCHES = {"stage_two.inverse_penalties": [1], "stage_two.select_features": False}


def copy_of(study, parent):
    return shutil.copytree(study, parent / "copy", symlinks=True)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def git(study, *arguments):
    return subprocess.check_output([*GIT, *arguments], cwd=study, text=True).strip()


def commit(study, branch=None):
    """Commits every file, on the present branch or on a new one."""
    if branch:
        git(study, "checkout", "--quiet", "-B", branch)
    git(study, "add", "--all")
    git(study, "commit", "--quiet", "--allow-empty", "--message", branch or "Work")


def stages_of(study, first=None, last=None):
    """The names of its stages in their order, from `first` to `last` inclusive."""
    names = list(read_yaml(study / "dvc.yaml")["stages"])
    return names[names.index(first or names[0]) : names.index(last or names[-1]) + 1]


def run_here(names):
    """Runs stages of the study in the working directory, from empty outputs, as DVC would."""
    stages = read_yaml(Path("dvc.yaml"))["stages"]
    for name in names:
        deps, *kinds = (
            declared_paths(stages[name].get(kind, []))
            for kind in ("deps", "outs", "metrics", "plots")
        )
        outs = [path for paths in kinds for path in paths]
        for path in filter(Path.exists, outs):
            (shutil.rmtree if path.is_dir() else os.remove)(path)
        Stage(name).run(getattr(import_module(f"stages.{name}"), name))
        assert not [path for path in deps + outs if not path.exists()], "DVC would stop"


if __name__ == "__main__":
    from lungtmb.pipeline.process import tune_process

    tune_process()
    run_here(sys.argv[1:])
