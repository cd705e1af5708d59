"""What the benchmarks that run whole studies share."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.study.creation import create_study
from lungtmb.study.parameters import Parameters
from lungtmb.study.profiles import read_profile, set_params


def new_study(study: Path, changes: dict[str, object], profile: str = "demo") -> Path:
    """Returns the folder for its inputs."""
    create_study(study, profile)
    set_params(study, changes)
    return study / "local/inputs"


def profile_parameters(profile: str, changes: dict[str, object] | None = None) -> Parameters:
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(CODE_ROOT / PARAMS_FILE, scratch)
        set_params(Path(scratch), read_profile(CODE_ROOT, profile) | (changes or {}))
        return parse(Parameters, read_yaml(scratch / PARAMS_FILE))


def environment() -> dict[str, str]:
    """As if this Python's environment were active."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path}


def reproduce(study: Path, *arguments: str) -> float:
    """Runs `dvc repro`, and returns the seconds taken."""
    started = time.monotonic()
    subprocess.run(
        ["dvc", "repro", *arguments], cwd=study, env=environment(), stdout=sys.stderr, check=True
    )
    return round(time.monotonic() - started, 1)
