"""Brings the running version's code and parameters into a study, keeping the user's edits."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from lungtmb.errors import InputError
from lungtmb.pipeline.files import replacing
from lungtmb.pipeline.params import PARAMS_FILE, read_yaml
from lungtmb.pipeline.sources import CODE_ROOT, OWN_PACKAGES
from lungtmb.study.merging import PIPELINE_FILE, Merge, has_conflict, merge
from lungtmb.study.moved_code import broken_imports, homes_of_edit
from lungtmb.study.new_parameters import with_new_keys
from lungtmb.study.release import (
    RECORD,
    Files,
    files_under,
    pack,
    recorded_release,
    running_files,
    running_release,
    version_of,
)

UNMERGED = ".unmerged.diff"  # ends the name of an edit that Git could not carry over
RESOLVE = "Keep the lines that you want between <<<<<<< and >>>>>>>, and delete the markers."


@dataclass(frozen=True)
class Upgrade:
    """What an upgrade did. Notes and tasks start with the name of their file."""

    old_version: Version
    new_version: Version
    changed: list[str]  # the files that were written or removed
    notes: list[str]  # on what became of the user's files
    tasks: list[str]  # what the user must do before the study runs with all their edits


def upgrade_study(study: Path) -> Upgrade:
    """Merges the running release into a study, and returns what it did and what is left to do.

    It changes only the working tree, and only once every file's outcome is known.
    """
    try:
        before, new = _releases(study)
        yours = _users_files(study, {*before, *new})
        if yours.get("README.md") not in (None, before.get("README.md")):
            del yours["README.md"]  # once edited, it describes the user's study
            merged = merge(_without_readme(before), yours, _without_readme(new))
        else:
            merged = merge(before, yours, new)
        notes = list(_notes(before, yours, new, merged))
        tasks, diffs = _unmerged_edits(before, new, merged)
        files = {name: text for name, text in merged.files.items() if text != yours.get(name)}
        own_params = (study / PARAMS_FILE).read_bytes().decode()
        params, keys = with_new_keys(own_params, running_files()[PARAMS_FILE.name].decode())
        if keys:
            files[PARAMS_FILE.name] = params.encode()
            notes.append(f"{PARAMS_FILE}: added {', '.join(keys)}")
        removed = sorted(yours.keys() - merged.files.keys())
        # In this order, an interrupted upgrade loses no edit and can be run again.
        _write(study, files | diffs)
        _remove(study, removed)
        _write(study, {RECORD: pack(new)})
        tasks += _broken_imports(study, new)
        tasks += _list_code_in_deps(study)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Fix it and run again.") from error
    return Upgrade(version_of(before), version_of(new), [*files, *removed], notes, tasks)


def _releases(study: Path) -> tuple[Files, Files]:
    """The release that the study has and the running one, if that can upgrade it."""
    if not (study / PARAMS_FILE).is_file() or not (study / "stages").is_dir():
        raise InputError(f"{study.resolve()} is not a study. Name one, or go to its top folder.")
    if study.samefile(CODE_ROOT):
        raise InputError(
            "This lungtmb command runs the code in that very folder, so it has nothing newer. "
            "Install the newer version elsewhere, and run its command."
        )
    before, new = recorded_release(study), running_release()
    if before is None:
        raise InputError(
            f"{study.resolve()} has no {RECORD}, so your edits cannot be told from old code. "
            "Restore that file from Git's history. In a checkout of lungtmb itself, run `git pull`."
        )
    if version_of(new) < version_of(before):
        raise InputError(
            f"The study has lungtmb {version_of(before)}, and this command is the older "
            f"{version_of(new)}. Install a newer one to upgrade."
        )
    return before, new


def _users_files(study: Path, names: set[str]) -> Files:
    """Those of the named files that the study has, if they are fit to be merged."""
    yours = {name: (study / name).read_bytes() for name in sorted(names) if (study / name).exists()}
    unfinished = [f"{name}: {RESOLVE}" for name in yours if has_conflict(yours[name])]
    folders = {study / name.partition("/")[0] for name in names}
    diffs = [path for folder in folders for path in folder.rglob(f"*{UNMERGED}")]
    for path in sorted([*study.glob(f"*{UNMERGED}"), *diffs]):
        unfinished.append(f"{path.relative_to(study)}: Do as its first line says.")
    if unfinished:
        raise InputError("The last upgrade is not finished.", *unfinished)
    for name in {PARAMS_FILE.name} | {PIPELINE_FILE} & yours.keys():
        read_yaml(study / name)  # a file that cannot be read gets a clear message
    return yours


def _without_readme(release: Files) -> Files:
    return {name: content for name, content in release.items() if name != "README.md"}


def _notes(before: Files, yours: Files, new: Files, merged: Merge) -> Iterator[str]:
    for name in sorted(before.keys() & new.keys() - {"README.md", *merged.conflicts}):
        if name not in yours and new[name] != before[name]:
            yield f"{name}: changed in the new version, but you deleted it; still deleted"
        elif name in merged.edits and new[name] not in (before[name], yours[name]):
            yield f"{name}: merged with your edits"
    for former, name in merged.moves.items():
        yield f"{former}: moved to {name}, with your edits"


def _unmerged_edits(before: Files, new: Files, merged: Merge) -> tuple[list[str], Files]:
    """A task for each edit that is not in effect, and a diff for each file that is gone."""
    tasks, diffs = [], {}
    former_names = {name: former for former, name in merged.moves.items()}
    for name in merged.conflicts:
        former = former_names.get(name, name)
        task = f"{name}: You and the new version changed the same lines. {RESOLVE}"
        homes = homes_of_edit(former, merged.edits[former], before, new) if former in before else []
        if others := [home for home in homes if home != name]:
            task += f" Code that you edited has moved to {' and '.join(others)}; edit it there."
        tasks.append(task)
    for name in sorted(merged.files.keys() - new.keys()):
        homes = homes_of_edit(name, merged.edits.get(name, ""), before, new)
        where = f"That code is now in {' and '.join(homes)}" if homes else "Its code was rewritten"
        task = (
            f"{name}: Your edit has no effect, as the new version does not use this file. {where}. "
            f"{name}{UNMERGED} shows your edit. Make it again, then delete these two files."
        )
        tasks.append(task)
        diffs[name + UNMERGED] = f"{task}\n\n{merged.edits.get(name, '')}".encode()
    return tasks, diffs


def _broken_imports(study: Path, release: Files) -> Iterator[str]:
    paths = dict(each for package in OWN_PACKAGES for each in files_under(study, package))
    in_use = [name for name in paths if name.endswith(".py") and name + UNMERGED not in paths]
    code = {name: paths[name].read_bytes() for name in sorted(in_use)}
    for name in code:
        if code[name] != release.get(name) and not has_conflict(code[name]):
            yield from (f"{name}: {fault}" for fault in broken_imports(name, code))


def _list_code_in_deps(study: Path) -> Iterator[str]:
    """Runs `make deps` with the study's own code, and gives a task if that fails."""
    if not (study / PIPELINE_FILE).exists():
        return
    done = subprocess.run(
        [sys.executable, "-B", "-m", "lungtmb.pipeline.deps"],
        cwd=study,
        env=os.environ | {"PYTHONPATH": str(study.resolve())},
        capture_output=True,
    )
    if done.returncode:
        yield (
            f"{PIPELINE_FILE}: Its `deps` cannot be brought up to date while the code has a "
            "conflict or an error. `python -m lungtmb.pipeline.deps` shows the cause."
        )


def _write(study: Path, files: Files) -> None:
    for name, content in files.items():
        path = study / name
        with replacing(path.resolve()) as scratch:
            scratch.write_bytes(content)
            if path.exists():
                shutil.copymode(path, scratch)


def _remove(study: Path, names: list[str]) -> None:
    for name in names:
        (study / name).unlink()
        with suppress(OSError):  # the folder holds something else
            os.removedirs((study / name).parent)
