"""Finds the code behind a function, and digests what that code means.

The unit is a top-level definition: a function, class or constant. From one, every name leads to
the definitions that it stands for, through imports, in the study's own files. Comments, docstrings,
layout, messages and the file in which a definition lies are no part of its meaning. A type hint
counts only by leading to a class, whose methods the code may call.
"""

import ast
import hashlib
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from lungtmb.errors import LungtmbError
from lungtmb.pipeline import syntax
from lungtmb.pipeline.syntax import ON_IMPORT, DottedName, Import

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
# These decide where and when work is done, and must never shape its result. Reading a table can.
PLUMBING = {path for path in LIBRARY if path.parent.name == "pipeline" and path.stem != "frames"}
PLUMBING |= {
    CODE_ROOT / f"lungtmb/{name}.py" for name in ("errors", "learning/device", "learning/watching")
}
ADOPTED: dict[str, Path] = {}  # on a Dask worker, the file that `__main__` stands for
DIGESTED: set[Path] = set()  # the files behind this process's digests
DIGESTING = threading.Lock()  # or each thread would work out the same first digest


class _Definition(NamedTuple):
    """All the top-level statements of a file that give `name` its value."""

    file: Path
    name: str


class _Meaning(NamedTuple):
    text: str  # empty if it does nothing
    links: list[tuple[DottedName, _Definition]]  # what the names in `text` stand for
    uses: list[_Definition]  # those, and what its type hints and messages name
    data_files: list[Path]
    messages: list[str]  # of the errors that it raises
    reads_errors: bool  # whether it does more with an error that it catches than raise another


def code_digest(code: Callable[..., Any]) -> str:
    """A digest of what a function or class does, and of the data files that its code names.

    Raises `LungtmbError` if some of that code cannot be found, as in a notebook.
    """
    with DIGESTING:
        found = set(_behind(code, "", {}))
        digest, data_files = _digest(frozenset(each for each in found if not isinstance(each, str)))
    facts = sorted(each for each in found if isinstance(each, str))
    # Data files are read each time, as the code that uses them does.
    return _sha256(digest, facts, [_sha256(file.name, file.read_bytes()) for file in data_files])


def files_behind(script: Path) -> set[Path]:
    """The files with code that a script can run or loads on the way, plumbing included."""
    files = {each.file for each in _reached(_whole(script), set())}
    for file in (waiting := list(files)):
        imports = chain.from_iterable(_parsed(file).imports.values())
        loaded = {found for each in imports if (found := _file_of(file, each)[0])} - files
        files |= loaded
        waiting += loaded
    return {script} | {file for file in files if _parsed(file).statements or _parsed(file).imports}


def files_in_use() -> set[Path]:
    """The study's own files that this process has imported or digested."""
    named = (getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values()))
    files = {_real_path(name) for name in named if name and "-packages/" not in name}  # for speed
    return {file for file in files | DIGESTED if CODE_ROOT in file.parents and _is_own(file)}


def running_script() -> dict[Path, bytes]:
    """The file that Python was started with and its source, or nothing if it is not the study's."""
    file = _file_of_module("__main__")
    return {file: _source(file)} if _is_own(file) else {}


def adopt_script(script: dict[Path, bytes]) -> bool:
    """Readies a Dask worker to digest the functions of another process's `running_script`.

    Returns False if the worker has imported a helper module that was edited afterwards.
    """
    loaded = {file for file in map(_file_of_module, list(sys.modules)) if _is_own(file)}
    now = {file: file.read_bytes() for file in {*SOURCES, *loaded} - {*LIBRARY} if file.exists()}
    if any(_source(file) != now[file] for file in loaded - script.keys() if file in now):
        return False
    SOURCES.update(now | script)
    for file in script:
        ADOPTED["__main__"] = file
    for remembering in (_digest, _meaning, _parsed, _file_of, _root_of):
        remembering.cache_clear()
    return True


# From a value to definitions


def _behind(
    value: Any, place: str, seen: dict[int, Any], is_bound: bool = False
) -> Iterator[_Definition | str]:
    """The definitions behind a value and all that it holds, and facts that no definition shows.

    A fact says which function is held at a `place`, or which number or text `is_bound` to one.
    """
    if isinstance(value, int | float | str | None):
        yield from [f"{place}={value!r}"] if is_bound else []
        return
    if id(value) in seen:
        return
    seen[id(value)] = value  # kept, so that no other value takes its id
    if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        yield f"{place}={name}"
    held: dict[Any, Any] = {}
    if isinstance(value, partial):
        yield from _behind(value.func, place, seen)
        held, is_bound = dict(enumerate(value.args)) | value.keywords, True
    elif isinstance(value, MethodType):
        held, is_bound = {"function": value.__func__, "self": value.__self__}, False
    elif isinstance(value, FunctionType):
        # Not `co_filename`, which a function loses on its way to a Dask worker.
        file = _real_path(value.__globals__.get("__file__") or "")
        is_own = _is_own(file) or value.__globals__.get("__name__") == "__main__"
        if is_own or not place:
            yield _Definition(file, _parsed(file).name_at(value.__code__.co_firstlineno))
        held = dict(enumerate(value.__defaults__ or ())) | (value.__kwdefaults__ or {})
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                held[name] = cell.cell_contents
        is_bound = is_own and bool(place)  # the outermost function's variables are the key's job
    elif isinstance(value, ModuleType):
        yield from _whole(file) if _is_own(file := _file_of_module(value.__name__)) else []
    else:
        held = _items(value)
        kind = value if isinstance(value, type) else type(value)
        if _is_own(file := _file_of_module(kind.__module__)) or kind.__module__ == "__main__":
            yield from _named(file, kind.__qualname__.partition(".")[0])
            if kind is not value:  # an object's data is the key's job too
                held, is_bound = held | getattr(value, "__dict__", {}), False
        elif callable(value):  # as `functools.cache` and `tf.function` make
            held["wrapped"] = inspect.getattr_static(value, "__wrapped__", None)
    for name, each in held.items():
        yield from _behind(each, f"{place}/{name}", seen, is_bound)


def _items(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return {str(name): each for name, each in list(value.items())}
    return dict(enumerate(value)) if isinstance(value, list | tuple) else {}


# What definitions mean


@cache
def _digest(roots: frozenset[_Definition]) -> tuple[str, list[Path]]:
    meanings = {each: _meaning(each) for each in _reached(roots, PLUMBING)}
    DIGESTED.update(each.file for each in meanings)
    labels = {each: meaning.text for each, meaning in meanings.items() if meaning.text}
    # Two files may define the same name, so a label takes in those of the definitions that it
    # links to, until that tells no more of them apart.
    distinct = 0
    while distinct < (distinct := len(set(labels.values()))):
        labels = {
            each: _sha256(
                label, sorted({(n, labels[to]) for n, to in meanings[each].links if to in labels})
            )
            for each, label in labels.items()
        }
    messages = set()
    if any(each.reads_errors for each in meanings.values()):  # so one may end up in the result
        messages = {message for each in meanings.values() for message in each.messages}
    data_files = sorted({file for each in meanings.values() for file in each.data_files})
    return _sha256(sorted(set(labels.values())), sorted(messages)), data_files


def _reached(roots: Iterable[_Definition], left_out: set[Path]) -> set[_Definition]:
    found, waiting = set[_Definition](), list(roots)
    while waiting:
        each = waiting.pop()
        if each not in found and each.file not in left_out:
            found.add(each)
            waiting += [*_meaning(each).uses, _Definition(each.file, ON_IMPORT)]
    return found


@cache
def _meaning(definition: _Definition) -> _Meaning:
    file, module = definition.file, _parsed(definition.file)
    statements = module.statements.get(definition.name, [])
    reduced = module.reduced(definition.name)
    inner_imports, in_text = syntax.imports_in(statements), set(syntax.dotted_names(reduced))
    links, uses, libraries = list[tuple[DottedName, _Definition]](), [], set[str]()
    for name in set(syntax.dotted_names(statements)):
        first, attributes = name[0], name[1:]
        found = _whole(file) if first in ("globals", "eval") else _named(file, first, attributes)
        for imported in inner_imports.get(first, []):
            found += _resolved(file, imported, attributes)
        uses += found
        if name in in_text:
            links += [(name, each) for each in found]
            every = module.imports.get(first, []) + inner_imports.get(first, [])
            libraries |= {f"{first}={each.parts}" for each in every if _is_library(each)}
    reads_errors = any(
        isinstance(node, ast.ExceptHandler) and f"Name(id={node.name!r}" in ast.dump(node)
        for node in syntax.nodes(reduced)
    )
    return _Meaning(
        "".join([*map(ast.dump, reduced), *sorted(libraries)]),
        links,
        uses,
        list(_data_files(reduced, file, ("__file__",) in in_text)),
        [ast.dump(node) for node in syntax.nodes(statements) if isinstance(node, ast.Raise)],
        reads_errors,
    )


def _data_files(statements: list[ast.stmt], file: Path, with_folders: bool) -> Iterator[Path]:
    """The files that statements name beside their own file, if that one looks there."""
    for name in syntax.strings(statements) if b"__file__" in _source(file) else []:
        if re.fullmatch(r"(?!(data|local)(/|$))\w[\w./-]{0,200}", name):  # a study's are inputs
            named = file.parent / name
            for each in [named, *(named.rglob("[!.]*") if with_folders else [])]:
                if each.is_file() and each.suffix not in (".py", ".pyc"):
                    yield each


def _sha256(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


# From names to definitions


def _named(file: Path, name: str, attributes: DottedName = ()) -> list[_Definition]:
    """What a name stands for in a file, which may itself have imported it."""
    module = _parsed(file)
    found = [_Definition(file, name)] if name in module.statements else []
    for imported in module.imports.get(name, []):
        found += _resolved(file, imported, attributes)
    for level, parts in module.imports.get("*", []):
        source, rest = _file_of(file, Import(level, parts[:-1]))
        found += _named(source, name, attributes) if source and not rest else []
    return found


def _resolved(importer: Path, imported: Import, attributes: DottedName) -> list[_Definition]:
    parts = imported.parts + attributes
    file, rest = _file_of(importer, Import(imported.level, parts))
    if file is None:
        return []
    module = _parsed(file)
    if rest and ((found := _named(file, rest[0], rest[1:])) or rest[0] in module.imports):
        return [*found, _Definition(file, ON_IMPORT)]
    if rest and "__getattr__" in module.statements and not imported.level:  # exported lazily
        value = getattr(import_module(".".join(parts[: -len(rest)])), rest[0], None)
        if isinstance(value, FunctionType | type):
            return [each for each in _behind(value, "lazy", {}) if not isinstance(each, str)]
    return _whole(file)  # the module itself is handed on, or searched


def _whole(file: Path) -> list[_Definition]:
    """Every definition of a module, or of a package with its modules."""
    files = file.parent.rglob("[!.]*.py") if file.name == "__init__.py" else [file]
    return [_Definition(each, name) for each in files for name in _parsed(each).statements]


@cache
def _file_of(importer: Path, imported: Import) -> tuple[Path | None, DottedName]:
    """The study's own module that a dotted name starts with, and the rest of the name."""
    level, parts = imported
    if root := importer.parents[level - 1] if level else _root_of(parts[0]):
        for length in range(len(parts), -1 if level else 0, -1):
            stem = root.joinpath(*parts[:length])
            for file in (stem / "__init__.py", stem.with_suffix(".py")):
                if _is_own(file):
                    return file, parts[length:]
    return None, parts


def _is_library(imported: Import) -> bool:
    return not imported.level and _root_of(imported.parts[0]) is None


@cache
def _root_of(package: str) -> Path | None:
    """The folder that holds a top-level module or package, unless that is an installed library."""
    if package in OWN_PACKAGES:
        return CODE_ROOT
    spec = None if package in {*sys.stdlib_module_names, "__main__"} else find_spec(package)
    for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else []:
        if Path(place).exists() and not _is_installed(Path(place)):
            return Path(place).resolve().parent
    return None


# Files


def _file_of_module(name: str) -> Path:
    file = inspect.getattr_static(sys.modules.get(name), "__file__", None)
    return ADOPTED.get(name) or _real_path(file if isinstance(file, str) else "")


@cache
def _real_path(name: str) -> Path:
    return Path(name).resolve()


def _is_own(file: Path) -> bool:
    return file in SOURCES or (file.suffix == ".py" and not _is_installed(file) and file.is_file())


@cache
def _is_installed(path: Path) -> bool:
    in_python = path.is_relative_to(_real_path(ast.__file__).parent)
    return in_python or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _source(file: Path) -> bytes:
    if file not in SOURCES and not (file.suffix == ".py" and file.is_file()):
        raise LungtmbError(
            "The work store cannot find the source of some code, as happens in a notebook, and so "
            "would not notice an edit to it. Move that code into a .py file, and import it."
        )
    if file not in SOURCES and _is_own(file):
        SOURCES[file] = file.read_bytes()
    return SOURCES[file] if file in SOURCES else file.read_bytes()


@cache
def _parsed(file: Path) -> syntax.Module:
    return syntax.parse_module(_source(file), _is_library)
