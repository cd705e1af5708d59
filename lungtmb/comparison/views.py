"""A comparison as a terminal table, as Markdown for a pull request, and as JSON."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from lungtmb.comparison import wording
from lungtmb.comparison.result import Comparison, Note, Verdict
from lungtmb.report.quoting import code, markdown_table, printable

STYLES = {Verdict.BETTER: "bold green", Verdict.WORSE: "bold red"}


def terminal(comparison: Comparison) -> RenderableType:
    """Built from `Text`, which rich does not read as markup."""
    parts: list[RenderableType] = [
        *(Text(_sentence(note, printable), "bold yellow") for note in comparison.warnings),
        Text(_sides(comparison, printable)),
        Text(wording.basis(comparison)),
        Text(),
    ]
    if comparison.parameters:
        table = _table(["Parameter", "A", "B"], gap=1)
        for cells in _changes(comparison):
            table.add_row(*(Text(printable(cell)) for cell in cells))
        parts += [table, Text()]
    else:
        parts += [Text(wording.SAME_PARAMETERS), Text()]
    for section, rows in wording.sections(comparison).items():
        table = _table(["", *wording.headings(comparison)], gap=0)
        for column in table.columns[:-1]:  # in a narrow terminal, only the verdict wraps
            column.justify, column.no_wrap = "right" if column.header else "left", True
        for row in rows:
            cells = [printable(row.name), *wording.figures(row)]
            table.add_row(*map(Text, cells), style=STYLES.get(row.verdict))
        parts += [Text(printable(section), "bold"), table, Text()]
    parts += [Text(_sentence(note, printable)) for note in wording.footnotes(comparison)]
    return Group(*parts, Text(wording.conclusion(comparison), "bold"))


def markdown(comparison: Comparison) -> str:
    """Users' text goes in code spans, where it cannot link, mention or format."""
    parts = [
        *(f"> **Warning.** {_sentence(note, code)}" for note in comparison.warnings),
        f"**{wording.conclusion(comparison)}** {_sides(comparison, code)}",
        wording.basis(comparison),
    ]
    changed = [[*map(code, cells)] for cells in _changes(comparison)]
    parts.append(
        markdown_table(["Parameter", "A", "B"], changed) if changed else wording.SAME_PARAMETERS
    )
    for section, rows in wording.sections(comparison).items():
        lines = []
        for row in rows:
            *numbers, verdict = wording.figures(row)
            verdict = f"**{verdict}**" if row.verdict in STYLES else verdict
            lines.append([code(row.name), *numbers, verdict])
        parts.append(markdown_table([code(section), *wording.headings(comparison)], lines))
    parts += [_sentence(note, code) for note in wording.footnotes(comparison)]
    return "\n\n".join(parts) + "\n"


def as_json(comparison: Comparison) -> str:
    content = asdict(comparison) | {
        "warnings": [_sentence(note, str) for note in comparison.warnings],
        "rows": [asdict(row) | {"difference": row.difference.to_json()} for row in comparison.rows],
        "notes": [_sentence(note, str) for note in comparison.notes],
        "conclusion": wording.conclusion(comparison),
        "regressed": comparison.regressed,
    }
    return json.dumps(content, indent=2, allow_nan=False, default=str) + "\n"


def _sides(comparison: Comparison, quote: Callable[[str], str]) -> str:
    a, b = (quote(wording.side_name(side)) for side in (comparison.a, comparison.b))
    return f"A is {a}, B is {b}."


def _sentence(note: Note, quote: Callable[[str], str]) -> str:
    return f"{note.text} {', '.join(map(quote, note.names))}." if note.names else note.text


def _changes(comparison: Comparison) -> Iterator[list[str]]:
    for change in comparison.parameters:
        yield [change.key, wording.value_text(change.a), wording.value_text(change.b)]


def _table(headings: list[str], gap: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, gap, 0, 0))
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    return table
