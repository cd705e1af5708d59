"""Tells a user which files of a new release hold the code that they edited or import."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from lungtmb.study.release import Files

FROM_IMPORT = re.compile(r"^ *from (lungtmb[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
IMPORTED_NAME = re.compile(r"(?:^|[,(\n]) *(\w+)")
# The start of a top-level function, class or assignment, as in `A, B = 1, 2`.
DEFINITION = re.compile(r"^(?:def |class )?(\w+(?:, \w+)*) *[(:=]", re.MULTILINE)


def homes_of_edit(name: str, diff: str, before: Files, new: Files) -> list[str]:
    """The files of `new` with the code that `diff` changes in the file `name` of `before`.

    Each part of the diff goes by the lines that it replaces; if those were rewritten, by the lines
    around them, and failing that by the whole file. The list is empty if none of them is left.
    """
    elsewhere = {line for other in before.keys() - {name} for line in _lines(before[other])}
    telling = _lines(before[name]) - elsewhere
    holders = {other: telling & _lines(content) for other, content in new.items()}

    def home(lines: Iterable[str]) -> str | None:
        sought = {line.strip() for line in lines}
        counts = +Counter({other: len(held & sought) for other, held in holders.items()})
        return counts.most_common(1)[0][0] if counts else None

    homes = [
        home(re.findall(r"^-(.*)", hunk, re.MULTILINE))
        or home(re.findall(r"^ (.*)", hunk, re.MULTILINE))
        or home(telling)
        for hunk in diff.split("\n@@")[1:]
    ]
    return sorted(set(filter(None, homes)))


def broken_imports(name: str, code: Files) -> Iterator[str]:
    """A sentence for each name that the file `name` imports from a module that lacks it."""
    for module, imported in _imports(code[name]):
        path = module.replace(".", "/")
        if any(other.startswith(f"{path}/") for other in code if other.endswith("__init__.py")):
            continue  # a package may export its names lazily
        source = code.get(f"{path}.py", b"")
        if imported in [*_defined(source), *(each for _, each in _imports(source))]:
            continue
        homes = [other for other in sorted(code) if imported in _defined(code[other])]
        where = f"see {' or '.join(homes)}" if homes else "no module has that name any more"
        yield f"It imports {imported} from {module}, which lacks it; {where}."


def _lines(content: bytes) -> set[str]:
    """The lines that can tell one piece of code from another, which imports cannot."""
    lines = (line.strip() for line in content.decode(errors="replace").splitlines())
    return {line for line in lines if line and not line.startswith(("import ", "from "))}


def _imports(content: bytes) -> Iterator[tuple[str, str]]:
    """Each module and name, read as text, since a file with a conflict cannot be parsed."""
    for module, names in FROM_IMPORT.findall(re.sub("#.*", "", content.decode(errors="replace"))):
        yield from ((module, name) for name in IMPORTED_NAME.findall(names))


def _defined(content: bytes) -> list[str]:
    return ", ".join(DEFINITION.findall(content.decode(errors="replace"))).split(", ")
