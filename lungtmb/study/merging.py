"""Merges a user's edits to one file with a release's changes to it."""

import re
import tempfile
from pathlib import Path

from lungtmb.study.git import git

LABELS = ("yours", "before", "new lungtmb")
CONFLICT_COUNTS = range(128)  # the statuses with which `git merge-file` has merged
CONFLICT_START = re.compile(rb"^<{7} yours\r?$", re.MULTILINE)
CODE_DEPS = rb"((?: +- (?:[\w/]+\.py|lungtmb/[\w/]+)\n)*)"
CONFLICT_IN_DEPS = re.compile(
    rb"<{7} yours\n%b\|{7} before\n%b={7}\n%b>{7} new lungtmb\n" % ((CODE_DEPS,) * 3)
)


def merge(name: str, yours: bytes, before: bytes, new: bytes) -> bytes:
    """Where both changed the same lines, the result has all three versions between markers."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, label, name) for label in LABELS]
        for path, content in zip(paths, (yours, before, new), strict=True):
            path.parent.mkdir(parents=True)
            path.write_bytes(content)
        labels = [part for label in LABELS for part in ("-L", label)]
        arguments = ["merge-file", "--stdout", "--diff3", *labels, *map(str, paths)]
        merged = git(Path(folder), *arguments, statuses=CONFLICT_COUNTS)
    return CONFLICT_IN_DEPS.sub(_merge_as_sets, merged) if name == "dvc.yaml" else merged


def has_conflict(content: bytes) -> bool:
    return bool(CONFLICT_START.search(content))


def _merge_as_sets(conflict: re.Match[bytes]) -> bytes:
    """The order of a stage's deps means nothing, so changes to neighbours do not conflict."""
    yours, before, new = (set(lines.splitlines(keepends=True)) for lines in conflict.groups())
    return b"".join(sorted((yours & new) | ((yours | new) - before)))
