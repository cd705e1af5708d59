"""Finds and reads the study's own source files, as opposed to those of installed libraries."""

import ast
import hashlib
import inspect
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from lungtmb.errors import LungtmbError
from lungtmb.pipeline import syntax
from lungtmb.pipeline.syntax import DottedName, Import

CODE_ROOT = Path(__file__).resolve().parents[2]
OWN_PACKAGES = ("lungtmb", "stages")
# Read on import: after an edit during a long run, the files no longer say what is running.
SOURCES = {
    path: path.read_bytes()
    for pattern in ["lungtmb/**/", "stages/**/", *([""] if (CODE_ROOT / "stages").exists() else [])]
    for path in sorted(CODE_ROOT.glob(f"{pattern}[!.]*.py"))  # not an editor's lock files
}
LIBRARY = [path for path in SOURCES if CODE_ROOT / "lungtmb" in path.parents]
LIBRARY_DIGEST = hashlib.sha256(b"".join(map(SOURCES.__getitem__, LIBRARY))).hexdigest()
ADOPTED: dict[str, Path] = {}  # on a Dask worker, the file that `__main__` stands for


def running_script() -> dict[Path, bytes]:
    """The file that Python was started with and its source, or nothing if it is not the study's."""
    file = file_of_module("__main__")
    return {file: source_of(file)} if is_own(file) else {}


@cache
def file_of_import(importer: Path, imported: Import) -> tuple[Path | None, DottedName]:
    """The study's own module that a dotted name starts with, and the rest of the name."""
    level, parts = imported
    if root := importer.parents[level - 1] if level else root_of(parts[0]):
        for length in range(len(parts), -1 if level else 0, -1):
            stem = root.joinpath(*parts[:length])
            for file in (stem / "__init__.py", stem.with_suffix(".py")):
                if is_own(file):
                    return file, parts[length:]
    return None, parts


def is_library(imported: Import) -> bool:
    """Whether an import is of an installed library or of Python's own."""
    return not imported.level and root_of(imported.parts[0]) is None


@cache
def root_of(package: str) -> Path | None:
    """The folder that holds a top-level module or package, unless that is an installed library."""
    if package in OWN_PACKAGES:
        return CODE_ROOT
    spec = None if package in {*sys.stdlib_module_names, "__main__"} else find_spec(package)
    for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else []:
        if Path(place).exists() and not _is_installed(Path(place)):
            return Path(place).resolve().parent
    return None


def file_of_module(name: str) -> Path:
    """The file of an imported module, or the working folder if it has none."""
    file = inspect.getattr_static(sys.modules.get(name), "__file__", None)
    return ADOPTED.get(name) or real_path(file if isinstance(file, str) else "")


@cache
def real_path(name: str) -> Path:
    return Path(name).resolve()


def is_own(file: Path) -> bool:
    """Whether a file is Python source that belongs to the study."""
    return file in SOURCES or (file.suffix == ".py" and not _is_installed(file) and file.is_file())


@cache
def _is_installed(path: Path) -> bool:
    in_python = path.is_relative_to(real_path(ast.__file__).parent)
    return in_python or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def source_of(file: Path) -> bytes:
    """A file's source, which for the study's own stays as this process first read it."""
    if file not in SOURCES and not (file.suffix == ".py" and file.is_file()):
        raise LungtmbError(
            "The work store cannot find the source of some code, as happens in a notebook, and so "
            "would not notice an edit to it. Move that code into a .py file, and import it."
        )
    if file not in SOURCES and is_own(file):
        SOURCES[file] = file.read_bytes()
    return SOURCES[file] if file in SOURCES else file.read_bytes()


@cache
def parsed(file: Path) -> syntax.Module:
    return syntax.parse_module(source_of(file), is_library)
