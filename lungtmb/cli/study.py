"""`lungtmb init` and `lungtmb profile`."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from lungtmb.errors import LungtmbError

PROFILE_HELP = "smoke, demo, paper or improved."
DEFAULT_PROFILE = "demo"


def init(
    folder: Annotated[
        Path | None,
        typer.Argument(help="A new or empty folder. With --upgrade, a study: by default this one."),
    ] = None,
    profile: Annotated[
        str | None, typer.Option(help=PROFILE_HELP, show_default=DEFAULT_PROFILE)
    ] = None,
    upgrade: Annotated[
        bool,
        typer.Option("--upgrade", help="Merge this version's code into an existing study."),
    ] = False,
) -> None:
    """Make a study: a Git and DVC repository in which `dvc repro` works."""
    if upgrade and profile is not None:
        raise LungtmbError("--upgrade leaves params.yaml alone. Use `lungtmb profile` for that.")
    if upgrade:
        _upgrade(folder or Path())
    elif folder is None:
        raise LungtmbError("Name the new study's folder, as in `lungtmb init study`.")
    else:
        _create(folder, DEFAULT_PROFILE if profile is None else profile)


def profile(name: Annotated[str, typer.Argument(help=PROFILE_HELP)]) -> None:
    """Set this study's params.yaml to a profile, keeping comments and inputs."""
    from lungtmb.study.profiles import switch_profile

    replaced = switch_profile(Path(), name)
    print(f"params.yaml now has the {name} profile.")
    for key, value in replaced.items():
        print(f"It replaced your own {key}: {value}")


def _create(folder: Path, profile: str) -> None:
    from lungtmb.study.creation import create_study

    create_study(folder, profile)
    print(f"Made {folder} with the {profile} profile.")
    print("Its cohort is synthetic until `inputs` in params.yaml names your own.")
    if profile == DEFAULT_PROFILE:
        print("Its networks are small. `lungtmb profile paper` sets the sizes for whole slides.")
    print("To run it:")
    print(f"  cd {shlex.quote(str(folder))}", *_commands_to_run(), sep="\n  ")


def _commands_to_run() -> list[str]:
    """DVC starts each stage as `python`, so both must come from this environment."""
    programs, needed = Path(sys.executable).parent, ("python", "dvc")
    if all(Path(shutil.which(name) or "") == programs / name for name in needed):
        return ["dvc repro"]
    if all((programs / name).exists() for name in needed):
        return [f'export PATH={shlex.quote(str(programs))}{os.pathsep}"$PATH"', "dvc repro"]
    return ["make repro"]


def _upgrade(study: Path) -> None:
    from lungtmb.study.upgrade import CONFLICT_ADVICE, upgrade_study

    done = upgrade_study(study)
    for name, note in done.notes.items():
        print(f"{name}: {note}")
    if not done.changes:
        print(f"The study has lungtmb {done.new_version}. No code needed changing.")
        return
    print(
        f"Upgraded from lungtmb {done.old_version} to {done.new_version}; files changed: "
        f"{len(done.changes)}. Review and commit them.\n"
        "`dvc status` lists the stages that will run again, which may include training."
    )
    if done.conflicts:
        raise LungtmbError(
            f"You and the new version changed the same lines of {', '.join(done.conflicts)}. "
            + CONFLICT_ADVICE
        )
