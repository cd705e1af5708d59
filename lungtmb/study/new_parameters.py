"""Adds a release's new keys to a study's `params.yaml`, and leaves every other character alone."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, TypeAdapter
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from lungtmb.errors import InputError
from lungtmb.pipeline.params import PARAMS_FILE, assign, lookup
from lungtmb.study.parameters import Parameters

COMMENTS_ABOVE = re.compile(r"(?:^ *(?:#.*)?\n)* *\Z", re.MULTILINE)


def with_new_keys(own: str, released: str) -> tuple[str, list[str]]:
    """The text `own` with the keys that only `released` has, and those keys, dotted.

    A key comes with the release's comments, and with the value that its absence meant: its
    default in `Parameters`. Only one that has no default takes the release's value.
    """
    expected = _values(own)
    missing = dict(_missing(Parameters, expected, _values(released)))
    for dotted_key, value in missing.items():
        own = _inserted(own, released, dotted_key, value)
        assign(expected, dotted_key, value)
    if _values(own) != expected:
        raise InputError(
            f"{', '.join(missing)} cannot be added to {PARAMS_FILE} without changing other values. "
            "Write out what its YAML anchors (&name, *name) stand for, and run this again."
        )
    return own, list(missing)


def _missing(
    model: type[BaseModel], own: Any, released: Any, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Only settings can be missing. Entries of a mapping such as `stage_two.models` are choices."""
    if not isinstance(own, dict) or not isinstance(released, dict):
        return
    for key in filter(model.model_fields.__contains__, released):
        field = model.model_fields[key]
        if key in own:
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                yield from _missing(field.annotation, own[key], released[key], f"{prefix}{key}.")
        elif field.is_required():
            yield prefix + key, released[key]
        else:
            default = field.get_default(call_default_factory=True)
            yield prefix + key, TypeAdapter(Any).dump_python(default, mode="json")


def _inserted(own: str, released: str, dotted_key: str, value: Any) -> str:
    """Puts a key below the one that it follows in the release, or else last in its section."""
    *parents, key = dotted_key.split(".")
    section, entries = _section(own, parents), _entries(_section(released, parents))
    if section.flow_style:
        start = own.index("{", section.start_mark.index) + 1
        return f"{own[:start]}{key}: {json.dumps(value)}, {own[start:]}"

    name, node = entries[key]
    start = next(COMMENTS_ABOVE.finditer(released, 0, name.start_mark.index)).start()
    entry = released[start : _end_of_line(released, node)]
    if value != lookup(_values(released), dotted_key):
        head, tail = entry[: node.start_mark.index - start], entry[_end(node) - start :]
        entry = head + json.dumps(value) + tail
    entry = textwrap.indent(textwrap.dedent(entry), " " * section.value[0][0].start_mark.column)

    present = _entries(section)
    above = [each for each in list(entries)[: list(entries).index(key)] if each in present]
    end = _end_of_line(own, present[above[-1]][1] if above else section)
    newline = "\r\n" if "\r\n" in own else "\n"
    before = own[:end].removesuffix("\r")
    return before + f"\n{entry}".replace("\n", newline) + own[len(before) :]


def _values(text: str) -> Any:
    return YAML(typ="safe").load(text)


def _section(text: str, keys: list[str]) -> Any:
    node = YAML().compose(text)
    for key in keys:
        node = _entries(node)[key][1]
    return node


def _entries(section: MappingNode) -> dict[str, tuple[Node, Node]]:
    return {name.value: (name, node) for name, node in section.value}


def _end(node: Node) -> int:
    """Where a value's last character ends. A block's own mark lies beyond the comments below."""
    if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    return _end(node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])


def _end_of_line(text: str, node: Node) -> int:
    return f"{text}\n".index("\n", _end(node) - 1)
