"""Finds the code behind a function, and digests what that code means.

The unit is a top-level definition: a function, class or constant. From one, every name leads to
the definitions that it stands for, through imports, in the study's own files. Comments, docstrings,
layout, type hints, messages and the file in which a definition lies are no part of its meaning.
"""

import ast
import hashlib
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from lungtmb.errors import LungtmbError

CODE_ROOT = Path(__file__).resolve().parents[2]
OWN_PACKAGES = ("lungtmb", "stages")
# Read on import: after an edit during a long run, the files no longer say what is running.
SOURCES = {
    path: path.read_bytes()
    for package in OWN_PACKAGES
    for path in (CODE_ROOT / package).rglob("[!.]*.py")  # not an editor's lock files
}
# These decide where and when work is done, and must never shape its result.
PLUMBING = (CODE_ROOT / "lungtmb/pipeline", CODE_ROOT / "lungtmb/errors.py")
ON_IMPORT, AS_SCRIPT = "<on import>", "<as a script>"  # names for statements that define none
_PARSING = threading.Lock()  # Python 3.11 raises SystemError if two threads build a syntax tree


class Definition(NamedTuple):
    """All the top-level statements of a file that give `name` its value."""

    file: Path
    name: str


def code_digest(code: Callable[..., Any]) -> str:
    """A digest of what a function or class does, and of the data files that its code names.

    Raises `LungtmbError` if some of that code cannot be found, as in a notebook.
    """
    digest, data_files = _digest(frozenset(_definitions_of(code, set())))
    whole = hashlib.sha256(digest)
    for file in data_files:  # read each time, as the code that uses them does
        whole.update(hashlib.sha256(file.read_bytes()).digest())
    return whole.hexdigest()


def files_behind(script: Path) -> set[Path]:
    """The files with code that a script can run, plumbing included."""
    reached = _reached(_whole(script), ())
    return {script} | {each.file for each in reached if _meaning(each).text}


def _definitions_of(value: Any, seen: set[int]) -> Iterator[Definition]:
    """The definitions behind a value, and behind the functions and objects that it holds."""
    if id(value) in seen:
        return
    is_root, held = not seen, list[Any]()
    seen.add(id(value))
    if isinstance(value, partial):
        held = [*value.args, *value.keywords.values()]
        yield from _definitions_of(value.func, set() if is_root else seen)
    elif isinstance(value, MethodType):
        held = [value.__func__, value.__self__]
    elif isinstance(value, FunctionType):
        file = Path(value.__code__.co_filename).resolve()
        if is_root or _is_own(file):
            yield Definition(file, _parsed(file).name_at(value.__code__.co_firstlineno))
        held = [*(value.__defaults__ or ())]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                held.append(cell.cell_contents)
    else:
        kind = value if isinstance(value, type) else type(value)
        file = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "").resolve()
        if is_root or _is_own(file):
            _parsed(file)
            yield from _named(file, kind.__qualname__.partition(".")[0])
    for each in held:
        yield from _definitions_of(each, seen)


@cache
def _digest(roots: frozenset[Definition]) -> tuple[bytes, list[Path]]:
    meanings = [_meaning(each) for each in _reached(roots, PLUMBING)]
    texts = sorted({each.text for each in meanings if each.text})
    if any(each.reads_errors for each in meanings):  # whose messages may then end up in the result
        texts += sorted({message for each in meanings for message in each.messages})
    data_files = sorted({file for each in meanings for file in each.data_files})
    return hashlib.sha256("\n".join(texts).encode()).digest(), data_files


def _reached(roots: Iterable[Definition], left_out: tuple[Path, ...]) -> set[Definition]:
    found, waiting = set[Definition](), list(roots)
    while waiting:
        each = waiting.pop()
        if each not in found and not any(map(each.file.is_relative_to, left_out)):
            found.add(each)
            waiting += [*_meaning(each).uses, Definition(each.file, ON_IMPORT)]
    return found


# What one definition means


class _Meaning(NamedTuple):
    text: str  # empty if it does nothing
    uses: list[Definition]
    data_files: list[Path]
    messages: list[str]  # of the errors that it raises
    reads_errors: bool  # whether it does more with an error that it catches than raise another


@cache
def _meaning(definition: Definition) -> _Meaning:
    file, module = definition.file, _parsed(definition.file)
    statements = module.statements.get(definition.name, [])
    uses, bindings, data_files = list[Definition](), set[str](), list[Path]()
    names = {name for statement in statements for name in _dotted_names(statement)}
    for first, *attributes in names:
        uses += [Definition(file, first)] if first in module.statements else []
        for imported in module.imports.get(first, []) + module.imports.get("*", []):
            parts = [first if part == "*" else part for part in imported.parts]
            uses += _resolved(imported.root, (*parts, *attributes), "*" not in imported.parts)
            # Which library, or which of our names, stands behind an imported one.
            if imported.root is None or parts[-1] != first:
                bindings.add(f"{first}={parts[-1] if imported.root else '.'.join(parts)}")
    if any(
        name[-1] == "__path__" for name in names
    ):  # it finds the modules of its package by itself
        uses += [each for path in SOURCES if file.parent in path.parents for each in _whole(path)]
    if any(name[0] == "__file__" for name in names):
        data_files = list(_data_files(statements, file))
    reduced = module.reduced.get(definition.name, [])
    text = "".join(map(ast.dump, reduced))
    if text:  # a name that only a type hint mentions binds nothing
        text += " ".join(sorted(each for each in bindings if repr(each.split("=")[0]) in text))
    messages = [ast.dump(node) for node in _nodes(statements) if isinstance(node, ast.Raise)]
    reads_errors = any(
        isinstance(node, ast.ExceptHandler) and f"Name(id={node.name!r}" in ast.dump(node)
        for node in _nodes(reduced)
    )
    return _Meaning(text, uses, data_files, messages, reads_errors)


def _nodes(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))


def _dotted_names(node: ast.AST) -> Iterator[tuple[str, ...]]:
    """Each name with the attributes that follow it, type hints included."""
    attributes: tuple[str, ...] = ()
    while isinstance(node, ast.Attribute):
        attributes = node.attr, *attributes
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id, *attributes
    hint = getattr(node, "annotation", None) or getattr(node, "returns", None)
    if isinstance(hint, ast.Constant) and isinstance(hint.value, str):
        yield from ((name,) for name in re.findall(r"\w+", hint.value))
    for child in ast.iter_child_nodes(node):
        yield from _dotted_names(child)


def _data_files(statements: list[ast.stmt], file: Path) -> Iterator[Path]:
    """The files, or those in the folders, that statements name beside their own file."""
    for node in _nodes(statements):
        name = node.value if isinstance(node, ast.Constant) else None
        if isinstance(name, str) and re.fullmatch(r"\w[\w./-]{0,200}", name):
            named = file.parent / name
            yield from (each for each in (named, *named.rglob("[!.]*")) if each.is_file())


# From names to definitions


class _Import(NamedTuple):
    root: Path | None  # the folder in which the dotted name starts; None for a library
    parts: tuple[str, ...]


def _resolved(root: Path | None, parts: tuple[str, ...], required: bool) -> list[Definition]:
    file, rest = _file_of(root, parts)
    if file is None or root is None:
        return []
    if not rest:  # the module itself is handed on
        return _whole(file)
    module = _parsed(file)
    if rest[0].startswith("__") and rest[0] not in module.statements:
        return []
    found = _named(file, rest[0], rest[1:])
    if found or rest[0] in module.imports or "*" in module.imports or not required:
        return found
    if "__getattr__" in module.statements:  # a package that exports its names lazily
        value = getattr(import_module(".".join(parts[: -len(rest)])), rest[0], None)
        if callable(value):
            return list(_definitions_of(value, set()))
    raise LungtmbError(f"{file} does not define {rest[0]}, so its results cannot be stored.")


def _named(file: Path, name: str, attributes: tuple[str, ...] = ()) -> list[Definition]:
    """What a name stands for in a file, which may itself have imported it."""
    module = _parsed(file)
    found = [Definition(file, name)] if name in module.statements else []
    for root, parts in module.imports.get(name, []):
        found += _resolved(root, (*parts, *attributes), True)
    for root, parts in module.imports.get("*", []):
        found += _resolved(root, (*parts[:-1], name), False)
    return found


def _whole(file: Path) -> list[Definition]:
    return [Definition(file, name) for name in _parsed(file).statements]


@cache
def _file_of(root: Path | None, parts: tuple[str, ...]) -> tuple[Path | None, tuple[str, ...]]:
    """The module that a dotted name starts with, and the rest of the name."""
    for length in range(len(parts), -1, -1) if root else ():
        stem = Path(root or "", *parts[:length])
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file in SOURCES or file.is_file():
                return file, parts[length:]
    return None, parts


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


def _is_own(file: Path) -> bool:
    return file in SOURCES or (file.suffix == ".py" and file.is_file() and not _is_installed(file))


def _is_installed(path: Path) -> bool:
    in_python = path.is_relative_to(Path(ast.__file__).resolve().parent)
    return in_python or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


# Reading a file


@dataclass(frozen=True)
class _Module:
    statements: dict[str, list[ast.stmt]]  # by the name that they define
    reduced: dict[str, list[ast.stmt]]  # the same, reduced to their meaning
    imports: dict[str, list[_Import]]  # by the name that they give, in any scope

    def name_at(self, line: int) -> str:
        """The name of the definition that holds a line, or follows its decorator."""
        ends = ((s.end_lineno or 0, name) for name, own in self.statements.items() for s in own)
        return min(end for end in ends if end[0] >= line)[1]


@cache
def _parsed(file: Path) -> _Module:
    if file not in SOURCES and not (file.suffix == ".py" and file.is_file()):
        raise LungtmbError(
            f"The work store needs a function's source code, and {file.name} is no Python file. "
            "Move the function into a module."
        )
    source = SOURCES[file] if file in SOURCES else file.read_bytes()
    with _PARSING:
        tree, copy = ast.parse(source), ast.parse(source)
    module = _Module(defaultdict(list), defaultdict(list), _imports(tree, file))
    for statement, duplicate in zip(tree.body, copy.body, strict=True):
        if (reduced := _Reducer().visit(duplicate)) is not None:
            for name in _names_defined(statement):
                module.statements[name].append(statement)
                module.reduced[name].append(reduced)
    return module


def _imports(tree: ast.Module, file: Path) -> dict[str, list[_Import]]:
    imports = defaultdict(list)
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
            start, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            parts = tuple(filter(None, f"{start}.{alias.name}".split(".")))
            root = file.parents[level - 1] if level else _root_of(parts[0])
            if isinstance(node, ast.Import) and not alias.asname:  # `import a.b` gives the name a
                imports[alias.name].append(_Import(root, parts))
                parts = parts[:1]
            imports[alias.asname or parts[-1]].append(_Import(root, parts))
    return dict(imports)


def _names_defined(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.If(test=ast.Compare(left=ast.Name("__name__"))):
            return [AS_SCRIPT]
    nodes = list(ast.walk(statement))
    stores = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    names = [node.id for node in stores if isinstance(node, ast.Name)]
    names += [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    changes_objects = any(isinstance(node, ast.Attribute | ast.Subscript) for node in stores)
    only_names = isinstance(statement, ast.Assign | ast.AnnAssign) and not changes_objects
    return names if only_names else [*names, ON_IMPORT]


class _Reducer(ast.NodeTransformer):
    """Removes what cannot alter a result. A statement that is left with nothing becomes None."""

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Import() | ast.ImportFrom() | ast.If(test=ast.Name("TYPE_CHECKING")):
                return None
            case ast.Expr(ast.Constant()) | ast.Pass():
                return None
            case ast.Expr(ast.Call(ast.Name("print"), shown, [])):
                if not any(isinstance(each, ast.Call | ast.NamedExpr) for each in _nodes(shown)):
                    return None
            case ast.Raise(exc=ast.Call() as error):
                error.args, node.cause = [], None
            case ast.FunctionDef():
                node.returns = None
            case ast.arg():
                node.annotation = None
        return self.generic_visit(node)
