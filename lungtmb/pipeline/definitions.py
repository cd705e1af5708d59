"""Finds the top-level definitions, in the study's own files, that a value or a name stands for."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from lungtmb.pipeline.sources import file_of_import, file_of_module, is_own, parsed, real_path
from lungtmb.pipeline.syntax import ON_IMPORT, DottedName, Import


class Definition(NamedTuple):
    """All the top-level statements of a file that give `name` its value."""

    file: Path
    name: str


# From a value to definitions


def behind_value(
    value: Any, place: str, seen: dict[int, Any], is_bound: bool = False
) -> Iterator[Definition | str]:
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
        yield from behind_value(value.func, place, seen)
        held, is_bound = dict(enumerate(value.args)) | value.keywords, True
    elif isinstance(value, MethodType):
        held, is_bound = {"function": value.__func__, "self": value.__self__}, False
    elif isinstance(value, FunctionType):
        # Not `co_filename`, which a function loses on its way to a Dask worker.
        file = real_path(value.__globals__.get("__file__") or "")
        in_study = is_own(file) or value.__globals__.get("__name__") == "__main__"
        if in_study or not place:
            yield Definition(file, parsed(file).name_at(value.__code__.co_firstlineno))
        held = dict(enumerate(value.__defaults__ or ())) | (value.__kwdefaults__ or {})
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                held[name] = cell.cell_contents
        is_bound = in_study and bool(place)  # the outermost function's variables are the key's job
    elif isinstance(value, ModuleType):
        yield from all_definitions(file) if is_own(file := file_of_module(value.__name__)) else []
    else:
        held = _items(value)
        kind = value if isinstance(value, type) else type(value)
        if is_own(file := file_of_module(kind.__module__)) or kind.__module__ == "__main__":
            yield from behind_name(file, kind.__qualname__.partition(".")[0])
            if kind is not value:  # an object's data is the key's job too
                held, is_bound = held | getattr(value, "__dict__", {}), False
        elif callable(value):  # as `functools.cache` and `tf.function` make
            held["wrapped"] = inspect.getattr_static(value, "__wrapped__", None)
    for name, each in held.items():
        yield from behind_value(each, f"{place}/{name}", seen, is_bound)


def _items(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return {str(name): each for name, each in list(value.items())}
    return dict(enumerate(value)) if isinstance(value, list | tuple) else {}


# From names to definitions


def behind_name(file: Path, name: str, attributes: DottedName = ()) -> list[Definition]:
    """What a name stands for in a file, which may itself have imported it."""
    module = parsed(file)
    found = [Definition(file, name)] if name in module.statements else []
    for imported in module.imports.get(name, []):
        found += behind_import(file, imported, attributes)
    for level, parts in module.imports.get("*", []):
        source, rest = file_of_import(file, Import(level, parts[:-1]))
        found += behind_name(source, name, attributes) if source and not rest else []
    return found


def behind_import(importer: Path, imported: Import, attributes: DottedName) -> list[Definition]:
    """What an imported name stands for, which is nothing if it is a library's."""
    parts = imported.parts + attributes
    file, rest = file_of_import(importer, Import(imported.level, parts))
    if file is None:
        return []
    module = parsed(file)
    if rest and ((found := behind_name(file, rest[0], rest[1:])) or rest[0] in module.imports):
        return [*found, Definition(file, ON_IMPORT)]
    if rest and "__getattr__" in module.statements and not imported.level:  # exported lazily
        value = getattr(import_module(".".join(parts[: -len(rest)])), rest[0], None)
        if isinstance(value, FunctionType | type):
            return [each for each in behind_value(value, "lazy", {}) if not isinstance(each, str)]
    return all_definitions(file)  # the module itself is handed on, or searched


def all_definitions(file: Path) -> list[Definition]:
    """Every definition of a module, or of a package with its modules."""
    files = file.parent.rglob("[!.]*.py") if file.name == "__init__.py" else [file]
    return [Definition(each, name) for each in files for name in parsed(each).statements]
