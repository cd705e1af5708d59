"""Reads `params.yaml` into settings models, refusing bad keys and values by name."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError

from lungtmb.errors import InputError

Model = TypeVar("Model")

PARAMS_FILE = Path("params.yaml")
PLAIN_WORDS = {"extra_forbidden": "unknown key", "missing": "missing"}


def read_yaml(path: Path) -> Any:
    """The content of a YAML file. Raises `InputError` if it cannot be read."""
    try:
        return YAML(typ="safe").load(path)  # YAML 1.2, as DVC reads it
    except DuplicateKeyError as error:  # whose own message says how to switch the check off
        raise InputError(
            f"{path} cannot be read: line {error.problem_mark.line + 1} repeats a key that is "
            "further up. Put its values under the first one."
        ) from error
    except (OSError, YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def lookup(params: Any, dotted_key: str, absent: Any = None) -> Any:
    """The value under a key such as `tiles.size_px`, or `absent` if there is none."""
    for key in dotted_key.split("."):
        if not isinstance(params, dict) or key not in params:
            return absent
        params = params[key]
    return params


def assign(params: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Sets the value under a key such as `tiles.size_px`, making any section on the way."""
    *parents, key = dotted_key.split(".")
    for parent in parents:
        params = params.setdefault(parent, {})
    params[key] = value


def flattened(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value by its dotted key. An empty section has none."""
    flat: dict[str, Any] = {}
    for key, value in params.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def parse(model: type[Model], values: object, *section: str) -> Model:
    """`values` as a `model`. Raises `InputError`, naming each bad key within `section`."""
    from pydantic import TypeAdapter, ValidationError  # which a stage that does not run never needs

    try:
        return TypeAdapter(model).validate_python(values)
    except ValidationError as error:
        faults = _with_misspellings_paired(error.errors())
        raise InputError(*(_describe(fault, section) for fault in faults)) from error


def _with_misspellings_paired(faults: list[Any]) -> list[Any]:
    """The faults, with an unknown key beside a missing one like it counted as one."""
    for unknown in [fault for fault in faults if fault["type"] == "extra_forbidden"]:
        missing = {
            str(fault["loc"][-1]): fault
            for fault in faults
            if fault["type"] == "missing" and fault["loc"][:-1] == unknown["loc"][:-1]
        }
        for meant in get_close_matches(str(unknown["loc"][-1]), missing, n=1):
            unknown["meant"] = meant
            faults.remove(missing[meant])
    return faults


def _describe(fault: Any, section: tuple[str, ...]) -> str:
    message = PLAIN_WORDS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    if fault["type"] not in PLAIN_WORDS and not isinstance(fault["input"], dict):
        message += f" (found {fault['input']!r})"
    if fault["type"] == "string_type":
        message += "; put it in quotes"
    if "meant" in fault:
        message += f"; did you mean {fault['meant']}?"
    key = ".".join(str(part) for part in (*section, *fault["loc"]))
    return ": ".join(filter(None, [str(PARAMS_FILE), key, message]))
