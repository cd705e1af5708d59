"""Which of the project's source files a module runs, read from its import statements."""

import ast
import hashlib
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path

CODE_ROOT = Path(__file__).parents[2]
# Read on import: after an edit during a long run, the files no longer say what is running.
SOURCES = {
    path: path.read_bytes()
    for package in ("lungtmb", "stages")
    for path in (CODE_ROOT / package).rglob("[!.]*.py")  # not an editor's lock files
}
_PARSING = threading.Lock()  # Python 3.11 raises SystemError if two threads build a syntax tree


def source_files(module: str) -> set[Path]:
    """The module's file and all that it imports from `lungtmb`, even inside functions."""
    found: set[Path] = set()
    waiting = [module]
    while waiting:
        path = _source_file(waiting.pop())
        if path is not None and path not in found:
            found.add(path)
            waiting += _imported_names(path)
    return found


@cache
def code_digests(module: str) -> list[str]:
    return digests(source_files(module))


def digests(paths: Iterable[Path]) -> list[str]:
    return [hashlib.md5(SOURCES[path], usedforsecurity=False).hexdigest() for path in sorted(paths)]


def _source_file(module: str) -> Path | None:
    stem = CODE_ROOT.joinpath(*module.split("."))
    candidates = (stem.with_suffix(".py"), stem / "__init__.py")
    return next((path for path in candidates if path in SOURCES), None)


@cache
def _imported_names(path: Path) -> list[str]:
    names: list[str] = []
    with _PARSING:
        tree = ast.parse(SOURCES[path])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [name for name in names if name.startswith("lungtmb.")]
