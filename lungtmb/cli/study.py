"""`lungtmb init` and `lungtmb profile`."""

from pathlib import Path
from typing import Annotated

import typer

PROFILE_HELP = "smoke, demo or paper."


def init(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    profile: Annotated[str, typer.Option(help=PROFILE_HELP)] = "demo",
) -> None:
    """Make a study: a Git and DVC repository in which `dvc repro` works."""
    from lungtmb.study.creation import create_study

    create_study(folder, profile)
    print(f"Made {folder} with the {profile} profile. Run `dvc repro` there.")


def profile(name: Annotated[str, typer.Argument(help=PROFILE_HELP)]) -> None:
    """Set this study's params.yaml to a profile, keeping comments and inputs."""
    from lungtmb.study.profiles import read_profile, set_params

    set_params(Path(), read_profile(Path(), name))
    print(f"params.yaml now has the {name} profile.")
