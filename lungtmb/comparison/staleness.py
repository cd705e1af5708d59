"""Opens a study at a revision, and finds the stages whose results no longer follow from it.

That needs no data. `dvc status` cannot say: it calls every output that has not been pulled a
change, and it sees only the workspace.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.dependency import ParamsDependency
from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.fs import GitFileSystem
from dvc.repo import Repo
from dvc.scm import RevError, resolve_rev
from dvc_data.hashfile.hash import hash_file
from dvc_data.hashfile.tree import Tree

from lungtmb.errors import InputError
from lungtmb.pipeline.params import flattened

ABSENT = "(absent)"
WORKSPACE = "workspace"
BRANCHES_SHOWN = 10
CAUSES_SHOWN = 3


@dataclass(frozen=True)
class Change:
    """A parameter's dotted key, and its value on each side."""

    key: str
    a: Any
    b: Any


@dataclass(frozen=True)
class Stale:
    """A stage whose results no longer follow from its revision, and why."""

    stage: str
    parameters: list[str]  # the dotted keys that changed after it ran
    other_causes: list[str]

    def __str__(self) -> str:
        causes = [f"parameter {key} has changed" for key in self.parameters] + self.other_causes
        more = [f"and {len(causes) - CAUSES_SHOWN} more"] if len(causes) > CAUSES_SHOWN else []
        return f"{self.stage}: {'; '.join(causes[:CAUSES_SHOWN] + more)}"


@contextmanager
def open_repository(study: Path, name: str = WORKSPACE) -> Iterator[Any]:
    """DVC's repository of a study, at a branch, tag, commit, experiment or the workspace.

    Raises `InputError` outside a study, or for an unknown revision.
    """
    try:
        root = Repo.find_root(str(study))
    except NotDvcRepoError as error:
        raise InputError("This is not a study. Run the command in one.") from error
    try:
        with Repo(root) as workspace:
            if name == WORKSPACE:
                yield workspace
                return
            # Old results are in today's cache and remote, which an old commit may not name.
            config = {key: workspace.config[key] for key in ("core", "cache", "remote")}
            with Repo(root, rev=_commit(workspace.scm, name), config=config) as repo:
                yield repo
    except DvcException as error:
        raise InputError(f"DVC cannot read the pipeline of {name!r}: {error}") from error


def stale_in_workspace(study: Path) -> list[str] | None:
    """As `stale_stages`, for the study's files as they are on disk."""
    with open_repository(study) as repo:
        return stale_stages(repo)


def stale_stages(repo: Any) -> list[str] | None:
    """A line for each stale stage. None if the study has no results at all."""
    stages = [stage for stage in repo.index.stages if stage.cmd]  # not `dvc add`'s files
    made = (out for stage in stages for out in stage.outs)
    if not any(out.hash_info or (not out.use_cache and out.exists) for out in made):
        return None
    return list(map(str, find_stale(stages)))


def find_stale(stages: Sequence[Any]) -> Iterator[Stale]:
    """The stale ones among these DVC stages, which may be of any revision."""
    checked: dict[tuple[str, str], list[str]] = {}  # most stages share most of their code
    files: dict[str, dict[str, Any]] = {}  # and DVC would parse params.yaml again for each
    for stage in stages:
        if not any(out.hash_info for out in stage.outs):
            yield Stale(stage.name, [], ["dvc.lock has no record of it"])
            continue
        written: dict[str, Any] = {}
        for file in stage.params:
            if file.fs_path not in files:
                files[file.fs_path] = ParamsDependency(stage, file.def_path).read_params()
            written |= _declared(files[file.fs_path], file.params)
        keys = [change.key for change in changes(recorded_parameters([stage]), written)]
        causes = ["its command has changed"] if stage.changed_stage() else []
        for dep in stage.deps:
            if dep not in stage.params:
                if (version := (dep.fs_path, dep.hash_info.value)) not in checked:
                    checked[version] = list(_changed_dependency(dep))
                causes += checked[version]
        causes += _changed_outputs(stage)
        if keys or causes:
            yield Stale(stage.name, keys, causes)


def left_over_outputs(repo: Any) -> list[str]:
    """A line for each output that is here, but is not the one in `dvc.lock`.

    Git does not hold them, so they stay as they were after `git checkout`.
    """
    return [
        f"{out.stage.name}: {out.def_path} is not what dvc.lock records"
        for out in repo.index.outs
        if out.stage.cmd and out.use_cache and out.exists and out.changed_checksum()
    ]


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Change]:
    """The parameters that differ. One that a side lacks has the value `ABSENT` there."""
    a, b = flattened(before), flattened(after)
    pairs = (Change(key, a.get(key, ABSENT), b.get(key, ABSENT)) for key in a | b)
    return [pair for pair in pairs if pair.a != pair.b]


def recorded_parameters(stages: Iterable[Any]) -> dict[str, Any]:
    """The parameters that these DVC stages ran with, as `dvc.lock` has them, by dotted key.

    If the stages ran with different values, the last counts.
    """
    values = (dependency.hash_info.value or {} for stage in stages for dependency in stage.params)
    return {key: value for each in values for key, value in flattened(each).items()}


def _declared(params: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """The values at or under these dotted keys. No keys stand for a whole file."""
    starts = tuple(f"{key}." for key in keys) or ""
    return {key: value for key, value in flattened(params).items() if f"{key}.".startswith(starts)}


def _commit(git: Any, name: str) -> str:
    try:
        if not name:  # as from an unset variable; DVC would take it for HEAD
            raise RevError("empty revision")
        # DVC also resolves `main:dvc.lock`, to something that is no commit.
        return str(resolve_rev(git, resolve_rev(git, name) + "^{commit}"))
    except RevError as error:
        branches = git.list_branches()
        known = ", ".join(branches[:BRANCHES_SHOWN] + ["…"] * (len(branches) > BRANCHES_SHOWN))
        raise InputError(
            f"{name!r} is not one branch, tag, commit or finished experiment. The branches "
            f"are: {known}. `dvc exp list --all-commits` lists the experiments."
        ) from error


def _changed_dependency(dep: Any) -> Iterator[str]:
    path = Path(dep.fs_path)
    producer = next((out for out in dep.repo.index.outs if path.is_relative_to(out.fs_path)), None)
    if not dep.hash_info:
        yield f"{dep.def_path} is new"
    elif producer is None:
        if not dep.exists:
            yield f"{dep.def_path} is missing"
        elif _present_hash(dep) != dep.hash_info:
            yield f"{dep.def_path} has changed"
    else:
        # One file of a folder has a known hash only if DVC's cache has the folder's listing.
        made = producer if dep.fs_path == producer.fs_path else producer.get_obj(dep.fs_path)
        if made is not None and made.hash_info.value != dep.hash_info.value:
            yield f"{dep.def_path} has changed since this stage ran"


def _present_hash(dep: Any) -> Any:
    if not (isinstance(dep.fs, GitFileSystem) and dep.isdir()):
        return dep.get_hash()
    # In a commit, DVC's own hash of a folder would disregard `.dvcignore`.
    tree = Tree()  # type: ignore[no-untyped-call]
    for file in dep.dvcignore.find(dep.fs, dep.fs_path):
        tree.add(dep.fs.relparts(file, dep.fs_path), *hash_file(file, dep.fs, dep.hash_name))
    tree.digest()
    return tree.hash_info


def _changed_outputs(stage: Any) -> Iterator[str]:
    for out in stage.outs:
        if not out.hash_info:
            yield f"{out.def_path} is new"
        elif not out.use_cache and out.status():  # Git holds it
            yield f"{out.def_path} is {'not what the stage wrote' if out.exists else 'missing'}"
