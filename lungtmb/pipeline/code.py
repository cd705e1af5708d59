"""Digests what the code behind a function means, and lists the files that hold such code.

The unit is a top-level definition: a function, class or constant. From one, every name leads to
the definitions that it stands for, through imports, in the study's own files. Comments, docstrings,
layout, messages and the file in which a definition lies are no part of its meaning. A type hint
counts only by leading to a class, whose methods the code may call.
"""

import ast
import hashlib
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from lungtmb.pipeline import syntax
from lungtmb.pipeline.definitions import (
    Definition,
    all_definitions,
    behind_import,
    behind_name,
    behind_value,
)
from lungtmb.pipeline.sources import (
    ADOPTED,
    CODE_ROOT,
    LIBRARY,
    SOURCES,
    file_of_import,
    file_of_module,
    is_library,
    is_own,
    parsed,
    real_path,
    root_of,
    source_of,
)
from lungtmb.pipeline.syntax import ON_IMPORT, DottedName

# These decide where and when work is done, and must never shape its result. Reading a table can.
PLUMBING = {path for path in LIBRARY if path.parent.name == "pipeline" and path.stem != "frames"}
PLUMBING |= {
    CODE_ROOT / f"lungtmb/{name}.py" for name in ("errors", "learning/device", "learning/watching")
}
DIGESTED: set[Path] = set()  # the files behind this process's digests
DIGESTING = threading.Lock()  # or each thread would work out the same first digest


class _Meaning(NamedTuple):
    text: str  # empty if it does nothing
    links: list[tuple[DottedName, Definition]]  # what the names in `text` stand for
    uses: list[Definition]  # those, and what its type hints and messages name
    data_files: list[Path]
    messages: list[str]  # of the errors that it raises
    reads_errors: bool  # whether it does more with an error that it catches than raise another


def code_digest(code: Callable[..., Any]) -> str:
    """A digest of what a function or class does, and of the data files that its code names.

    Raises `LungtmbError` if some of that code cannot be found, as in a notebook.
    """
    with DIGESTING:
        found = set(behind_value(code, "", {}))
        digest, data_files = _digest(frozenset(each for each in found if not isinstance(each, str)))
    facts = sorted(each for each in found if isinstance(each, str))
    # Data files are read each time, as the code that uses them does.
    return _sha256(digest, facts, [_sha256(file.name, file.read_bytes()) for file in data_files])


def files_behind(script: Path) -> set[Path]:
    """The files with code that a script can run or loads on the way, plumbing included."""
    files = {each.file for each in _reached(all_definitions(script), set())}
    for file in (waiting := list(files)):
        imports = chain.from_iterable(parsed(file).imports.values())
        loaded = {found for each in imports if (found := file_of_import(file, each)[0])} - files
        files |= loaded
        waiting += loaded
    return {script} | {file for file in files if parsed(file).statements or parsed(file).imports}


def files_in_use() -> set[Path]:
    """The study's own files that this process has imported or digested."""
    named = (getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values()))
    files = {real_path(name) for name in named if name and "-packages/" not in name}  # for speed
    return {file for file in files | DIGESTED if CODE_ROOT in file.parents and is_own(file)}


def adopt_script(script: dict[Path, bytes]) -> bool:
    """Readies a Dask worker to digest the functions of another process's `running_script`.

    Returns False if the worker has imported a helper module that was edited afterwards.
    """
    loaded = {file for file in map(file_of_module, list(sys.modules)) if is_own(file)}
    now = {file: file.read_bytes() for file in {*SOURCES, *loaded} - {*LIBRARY} if file.exists()}
    if any(source_of(file) != now[file] for file in loaded - script.keys() if file in now):
        return False
    SOURCES.update(now | script)
    for file in script:
        ADOPTED["__main__"] = file
    for remembering in (_digest, _meaning, parsed, file_of_import, root_of):
        remembering.cache_clear()
    return True


@cache
def _digest(roots: frozenset[Definition]) -> tuple[str, list[Path]]:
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


def _reached(roots: Iterable[Definition], left_out: set[Path]) -> set[Definition]:
    found, waiting = set[Definition](), list(roots)
    while waiting:
        each = waiting.pop()
        if each not in found and each.file not in left_out:
            found.add(each)
            waiting += [*_meaning(each).uses, Definition(each.file, ON_IMPORT)]
    return found


@cache
def _meaning(definition: Definition) -> _Meaning:
    file, module = definition.file, parsed(definition.file)
    statements = module.statements.get(definition.name, [])
    reduced = module.reduced(definition.name)
    inner_imports, in_text = syntax.imports_in(statements), set(syntax.dotted_names(reduced))
    links, uses, libraries = list[tuple[DottedName, Definition]](), [], set[str]()
    for name in set(syntax.dotted_names(statements)):
        first, attributes = name[0], name[1:]
        found = (
            all_definitions(file)
            if first in ("globals", "eval")
            else behind_name(file, first, attributes)
        )
        for imported in inner_imports.get(first, []):
            found += behind_import(file, imported, attributes)
        uses += found
        if name in in_text:
            links += [(name, each) for each in found]
            every = module.imports.get(first, []) + inner_imports.get(first, [])
            libraries |= {f"{first}={each.parts}" for each in every if is_library(each)}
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
    for name in syntax.strings(statements) if b"__file__" in source_of(file) else []:
        if re.fullmatch(r"(?!(data|local)(/|$))\w[\w./-]{0,200}", name):  # a study's are inputs
            named = file.parent / name
            for each in [named, *(named.rglob("[!.]*") if with_folders else [])]:
                if each.is_file() and each.suffix not in (".py", ".pyc"):
                    yield each


def _sha256(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
