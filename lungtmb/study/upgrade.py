"""Brings the running version's code into a study, keeping the user's edits."""

import shutil
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from packaging.version import Version

from lungtmb.errors import InputError
from lungtmb.pipeline.code import CODE_ROOT
from lungtmb.pipeline.files import replacing
from lungtmb.pipeline.params import PARAMS_FILE
from lungtmb.study.git import git
from lungtmb.study.merging import has_conflict, merge
from lungtmb.study.release import (
    RECORD,
    Files,
    pack,
    recorded_release,
    running_release,
    unpack,
    version_of,
)

CONFLICT_ADVICE = (
    "Keep the lines that you want between <<<<<<< and >>>>>>>, and delete the markers."
)
LEAST_LIKENESS = 0.5  # of a file that has moved, as in Git


@dataclass
class Upgrade:
    old_version: Version
    new_version: Version
    changes: dict[str, bytes | None] = field(default_factory=dict)  # None removes the file
    notes: dict[str, str] = field(default_factory=dict)  # on the files that both sides changed
    conflicts: list[str] = field(default_factory=list)


def upgrade_study(study: Path) -> Upgrade:
    """Changes only the working tree, and only once every file's outcome is known."""
    if not (study / PARAMS_FILE).is_file() or not (study / "stages").is_dir():
        raise InputError(f"{study.resolve()} is not a study. Name one, or go to its top folder.")
    if study.samefile(CODE_ROOT):
        raise InputError(
            "This lungtmb command runs the code in that very folder, so it has nothing newer. "
            "Install the newer version elsewhere, and run its command."
        )
    try:
        old, new = recorded_release(study) or _first_commit(study), running_release()
        upgrade = _plan(study, old, new)
        # The record goes last, so that an interrupted upgrade can be run again.
        for name, content in (upgrade.changes | {RECORD: pack(new)}).items():
            _write(study / name, content)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Fix it and run again.") from error
    return upgrade


def _first_commit(study: Path) -> Files:
    """Version 0.1.0 kept no record. An amended commit has another committer, and will not do."""
    as_made = ["--max-parents=0", "--committer=^lungtmb <", "--grep=^Start the study$"]
    commits = git(study, "rev-list", *as_made, "HEAD").decode().split()
    if not commits:
        raise InputError(
            f"{study.resolve()} has neither {RECORD} nor the commit that `lungtmb init` made, so "
            "your edits cannot be told from old code. In a shallow clone, run "
            "`git fetch --unshallow`. In a checkout of lungtmb itself, run `git pull`."
        )
    return unpack(git(study, "archive", "--format=zip", commits[0]))


def _plan(study: Path, old: Files, new: Files) -> Upgrade:
    upgrade = Upgrade(version_of(old), version_of(new))
    if upgrade.new_version < upgrade.old_version:
        raise InputError(
            f"The study has lungtmb {upgrade.old_version}, and this command is the older "
            f"{upgrade.new_version}. Install a newer one to upgrade."
        )
    names = sorted(old.keys() | new.keys())
    present = {name: (study / name).read_bytes() for name in names if (study / name).exists()}
    if unresolved := [name for name, content in present.items() if has_conflict(content)]:
        raise InputError(
            f"The last upgrade left conflicts in {', '.join(unresolved)}. {CONFLICT_ADVICE}"
        )
    moves = _moves(old, new, present)
    for name, former in moves.items():
        old[name] = old[former]
        upgrade.changes[name] = present[name] = present[former]
    for name in names:
        yours, before, after = present.get(name), old.get(name), new.get(name)
        if after in (before, yours) or name in moves.values():
            continue
        if yours == before:
            upgrade.changes[name] = after
        elif yours is None:
            upgrade.notes[name] = "changed in the new version, but you deleted it; still deleted"
        elif after is None:
            upgrade.notes[name] = "gone from the new version, but you edited it; kept"
        elif name != "README.md":  # once edited, it describes the user's study
            upgrade.changes[name] = merged = merge(name, yours, before or b"", after)
            if has_conflict(merged):
                upgrade.conflicts.append(name)
            else:
                upgrade.notes[name] = "merged with your edits"
    for name, former in moves.items():  # last, so that an interruption loses no edit
        upgrade.changes[former], upgrade.notes[former] = None, f"moved to {name}, with your edits"
    return upgrade


def _moves(old: Files, new: Files, present: Files) -> dict[str, str]:
    """The former names of edited files, by their new ones. Left behind, no edit would run."""
    moves: dict[str, str] = {}
    for former in sorted(old.keys() - new.keys()):
        if present.get(former) in (None, old[former]):
            continue
        likeness = {
            name: SequenceMatcher(None, old[former].splitlines(), new[name].splitlines()).ratio()
            for name in sorted(new.keys() - {*old, *present, *moves})
        }
        if likeness and likeness[best := max(likeness, key=likeness.__getitem__)] > LEAST_LIKENESS:
            moves[best] = former
    return moves


def _write(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink()
        return
    with replacing(path.resolve()) as scratch:
        scratch.write_bytes(content)
        if path.exists():
            shutil.copymode(path, scratch)
