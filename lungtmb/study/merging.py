"""Has Git merge a user's edits with a new release, in a repository made for the purpose.

The study's own repository is left alone: its history need not hold the earlier release, and
its user's edits need not be committed.
"""

import os
import re
import sys
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from lungtmb.pipeline.deps import is_code
from lungtmb.study.git import AS_LUNGTMB, git
from lungtmb.study.release import Files, write_files

PIPELINE_FILE = "dvc.yaml"
FIND_RENAMES = "find-renames=30%"  # below Git's 50%, since a module may be joined with others
MERGE_OPTIONS = ("-c", "merge.conflictStyle=diff3", "-c", "merge.directoryRenames=false")
CONFLICT_START = re.compile(rb"^<{7} yours\b", re.MULTILINE)


@dataclass(frozen=True)
class Merge:
    """The outcome of a merge. An edited file that the release dropped is still among `files`."""

    files: Files
    conflicts: list[str]  # the files that hold Git's markers
    moves: dict[str, str]  # the new names of edited files, by their former ones
    edits: dict[str, str]  # the user's changes as diffs, by the files' former names


def merge(before: Files, yours: Files, new: Files) -> Merge:
    """The three-way merge of the user's files and a new release, which both began as `before`."""
    edited = [name for name in before if yours.get(name) not in (None, before[name])]
    deleted = before.keys() - yours.keys()
    # A dropped file without edits needs no merging, and would vie with others for a new name.
    wanted = {*new, *edited}
    sides = [{name: side[name] for name in wanted & side.keys()} for side in (before, yours, new)]
    if len({side.get(PIPELINE_FILE) for side in sides} - {None}) == len(sides):
        aligned = _aligned_pipelines(*(side[PIPELINE_FILE] for side in sides))
        for side, pipeline in zip(sides, aligned, strict=True):
            side[PIPELINE_FILE] = pipeline
    with TemporaryDirectory() as folder:
        repository = _Repository(Path(folder))
        repository.merge(*sides)
        files = {name: text for name, text in repository.files().items() if name not in deleted}
        unmerged = repository.diff("--name-only", "-z", "--diff-filter=U").split("\0")
        renames = repository.diff(
            "--name-status", "-z", f"--{FIND_RENAMES}", "--diff-filter=R", "before", "new-lungtmb"
        ).split("\0")
        pairs = zip(renames[1::3], renames[2::3], strict=True)
        edits = {name: repository.diff("-W", "before", "yours", "--", name) for name in edited}
    conflicts = [name for name in unmerged if name in files and name in new]
    for name in conflicts:
        files[name] = files[name].replace(b"<<<<<<< HEAD", b"<<<<<<< yours")
    return Merge(files, conflicts, {old: to for old, to in pairs if old not in files}, edits)


def has_conflict(content: bytes) -> bool:
    """Whether a file still holds the markers of a conflict that `merge` left."""
    return bool(CONFLICT_START.search(content))


class _Repository:
    """A throwaway repository, which none of the user's Git settings reach."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._git("init", "--quiet")

    def merge(self, before: Files, yours: Files, new: Files) -> None:
        self._commit("before", before)
        self._commit("new-lungtmb", new)
        self._git("reset", "--soft", "before")
        self._commit("yours", yours)
        arguments = "merge", "--no-ff", "--no-commit", f"-X{FIND_RENAMES}", "new-lungtmb"
        self._git(*MERGE_OPTIONS, *arguments, statuses=(0, 1))
        self._git("rev-parse", "--verify", "MERGE_HEAD")  # status 1 can also mean a refusal

    def diff(self, *arguments: str) -> str:
        return self._git("diff", *arguments)

    def files(self) -> Files:
        names = self._git("ls-files", "-z").split("\0")[:-1]
        return {name: (self._folder / name).read_bytes() for name in names}

    def _commit(self, branch: str, files: Files) -> None:
        self._git("rm", "-r", "--quiet", "--force", "--ignore-unmatch", ".")
        write_files(self._folder, files)
        self._git("add", "--all", "--force")
        self._git("commit", "--quiet", "--allow-empty", "--message", branch)
        self._git("branch", branch)

    def _git(self, *arguments: str, statuses: tuple[int, ...] = (0,)) -> str:
        settings = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"], os.devnull)
        settings["GIT_CONFIG_NOSYSTEM"] = "1"
        return git(self._folder, *AS_LUNGTMB, *arguments, statuses=statuses, **settings)


def _aligned_pipelines(*versions: bytes) -> list[bytes]:
    """The earlier, the user's and the new `dvc.yaml`, with the same `deps` and own stages in each.

    Git would see a conflict in changes to neighbouring lines, though their order means nothing.
    """
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, sys.maxsize
    yaml.indent(sequence=4, offset=2)
    pipelines = [yaml.load(version) for version in versions]
    before, yours, new = (pipeline["stages"] for pipeline in pipelines)
    names = list(yours)
    for place, name in enumerate(names):
        if name not in before and name not in new:
            for stages in (before, new):
                above = [list(stages).index(each) + 1 for each in names[:place] if each in stages]
                stages.insert(above[-1] if above else 0, name, yours[name])
        elif all("deps" in stages.get(name, ()) for stages in (before, yours, new)):
            was, own, released = (stages[name]["deps"] for stages in (before, yours, new))
            added = [dep for dep in own if dep not in was and dep not in released]
            kept = [dep for dep in released if dep in own or dep not in was or is_code(dep)]
            for stages in (before, yours, new):
                stages[name]["deps"] = CommentedSeq(kept + added)
                stages[name]["deps"].fa.set_flow_style()
    texts = [BytesIO() for _ in pipelines]
    for pipeline, text in zip(pipelines, texts, strict=True):
        yaml.dump(pipeline, text)
    return [text.getvalue() for text in texts]
