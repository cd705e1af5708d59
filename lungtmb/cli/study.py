"""The commands that set up and look after a study: `init`, `profile`, `fetch` and `store`."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from lungtmb.errors import InputError, LungtmbError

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
        raise LungtmbError("--upgrade changes no value in params.yaml. Use `lungtmb profile`.")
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


def fetch(
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Stop before the slides.")
    ] = False,
    cases: Annotated[
        int | None,
        typer.Option(min=1, help="Only the slides of so many cases. A larger number adds to them."),
    ] = None,
    slides_from: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A folder that gdc-client filled. Its slides are verified and linked.",
        ),
    ] = None,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Replace the pinned tables with today's.")
    ] = False,
    connections: Annotated[int, typer.Option(min=1, max=16, help="Downloads at a time.")] = 4,
    gdc_url: Annotated[
        str, typer.Option(envvar="LUNGTMB_GDC_URL", help="The GDC's API.")
    ] = "https://api.gdc.cancer.gov",
    cbioportal_url: Annotated[
        str, typer.Option(envvar="LUNGTMB_CBIOPORTAL_URL", help="cBioPortal's API.")
    ] = "https://www.cbioportal.org/api",
) -> None:
    """Download TCGA-LUAD's tables and diagnostic slides (413 GB) into this study."""
    if tables_only and (cases or slides_from):
        raise typer.BadParameter("--cases and --slides-from choose slides; --tables-only gets none")
    from lungtmb.fetch.services import Service
    from lungtmb.fetch.study import fetch_into_study

    fetch_into_study(
        Service(gdc_url),
        Service(cbioportal_url),
        refresh=refresh,
        with_slides=not tables_only,
        cases=cases,
        slides_from=slides_from,
        connections=connections,
    )


def store(
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove what no stage's latest run used.")
    ] = False,
) -> None:
    """Show the size of this study's work store."""
    from rich import print as show
    from rich.filesize import decimal
    from rich.table import Table

    from lungtmb.pipeline.locations import work_folder
    from lungtmb.pipeline.store import USES_FOLDER, Entry, list_entries, remove

    def size(entries: list[Entry]) -> str:
        return decimal(sum(entry.size_bytes for entry in entries))

    if not work_folder().is_dir():
        require_study()
        print(f"The work store, {work_folder()}, is empty until the first run.")
        return
    entries = list_entries(work_folder())
    if prune:
        if not (work_folder() / USES_FOLDER).is_dir():
            raise InputError("No run has recorded what it uses yet. Run `dvc repro` first.")
        removed = [entry for entry in entries if not entry.in_use and remove(entry)]
        print(f"Removed {len(removed)} unused entries, {size(removed)}.")
        entries = list_entries(work_folder())
    kinds = {kind: [e for e in entries if e.kind == kind] for kind in {e.kind for e in entries}}
    table = Table("Kind", "Entries", "Size", "Unused", box=None)
    for kind, some in [*sorted(kinds.items()), ("all", entries)]:
        table.add_row(kind, str(len(some)), size(some), size([e for e in some if not e.in_use]))
    show(table)


def is_study(folder: Path) -> bool:
    """Whether a folder is the top of a study, with its pipeline and its own copy of the code."""
    return (folder / "dvc.yaml").is_file() and (folder / "lungtmb/cli/app.py").is_file()


def require_study() -> None:
    """Raises `InputError`, saying where to go, unless the working directory is a study's top."""
    if is_study(here := Path.cwd()):
        return
    if top := next(filter(is_study, here.parents), None):
        raise InputError(f"Run this in the study's top folder: cd {shlex.quote(str(top))}")
    raise InputError(f"{here} is not a study. Go to yours, or make one with `lungtmb init`.")


def _create(folder: Path, profile: str) -> None:
    from lungtmb.pipeline.locations import warn_if_experiments_would_hang
    from lungtmb.study.creation import create_study

    create_study(folder, profile)
    warn_if_experiments_would_hang(folder)
    print(f"Made {folder} with the {profile} profile.")
    print("Its cohort is synthetic until `inputs` in params.yaml names your own.")
    if profile == DEFAULT_PROFILE:
        print("Its networks are small. `lungtmb profile paper` sets the sizes for whole slides.")
    print("To run it:")
    print(f"  cd {shlex.quote(str(folder))}", *_commands_to_run(), sep="\n  ")


def _commands_to_run() -> list[str]:
    """The commands that run a study, with this environment's `python` and `dvc` on PATH."""
    programs, needed = Path(sys.executable).parent, ("python", "dvc")
    if all(Path(shutil.which(name) or "") == programs / name for name in needed):
        return ["dvc repro"]
    if all((programs / name).exists() for name in needed):
        return [f'export PATH={shlex.quote(str(programs))}{os.pathsep}"$PATH"', "dvc repro"]
    return ["make repro"]


def _upgrade(study: Path) -> None:
    from lungtmb.study.upgrade import upgrade_study

    done = upgrade_study(study)
    for note in done.notes:
        print(note)
    if done.changed:
        print(
            f"Upgraded from lungtmb {done.old_version} to {done.new_version}; files changed: "
            f"{len(done.changed)}. Review and commit them.\n"
            "CHANGELOG.md in lungtmb's repository has any further steps for these versions.\n"
            "`lungtmb plan` says what will run again, which may include training."
        )
    elif not done.tasks:
        print(f"The study has lungtmb {done.new_version}. No code needed changing.")
    if done.tasks:
        raise InputError(
            "The upgrade is not finished. See to these, then run `lungtmb init --upgrade` again:",
            *(f"- {task}" for task in done.tasks),
        )
