"""A comparison as a terminal table, as Markdown for a pull request, and as JSON."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from lungtmb.comparison.result import Comparison, Note, Row, Side, Verdict
from lungtmb.comparison.staleness import ABSENT
from lungtmb.report.quoting import code, markdown_table, printable
from lungtmb.report.wording import bound_digits

STYLES = {Verdict.BETTER: "bold green", Verdict.WORSE: "bold red"}
TRAINING_MARK = "†"
SAME_PARAMETERS = "Both were run with the same parameters."
LONGEST_VALUE = 100  # characters


def terminal(comparison: Comparison) -> RenderableType:
    """The comparison for a terminal. It is built from `Text`, which rich reads as no markup."""
    parts: list[RenderableType] = [
        *(Text(_sentence(note, printable), "bold yellow") for note in comparison.warnings),
        Text(_sides(comparison, printable)),
        Text(_basis(comparison)),
        Text(),
    ]
    if comparison.parameters:
        table = _table(["Parameter", "A", "B"], gap=1)
        for cells in _changes(comparison):
            table.add_row(*(Text(printable(cell)) for cell in cells))
        parts += [table, Text()]
    else:
        parts += [Text(SAME_PARAMETERS), Text()]
    for section, rows in _sections(comparison).items():
        table = _table(["", *_headings(comparison)], gap=0)
        for column in table.columns[:-1]:  # in a narrow terminal, only the verdict wraps
            column.justify, column.no_wrap = "right" if column.header else "left", True
        for row in rows:
            cells = [printable(row.name), *_figures(row)]
            table.add_row(*map(Text, cells), style=STYLES.get(row.verdict))
        parts += [Text(printable(section), "bold"), table, Text()]
    parts += [Text(_sentence(note, printable)) for note in _footnotes(comparison)]
    return Group(*parts, Text(_conclusion(comparison), "bold"))


def markdown(comparison: Comparison) -> str:
    """The comparison as Markdown. Users' text is in code spans, where it cannot link or format."""
    parts = [
        *(f"> **Warning.** {_sentence(note, code)}" for note in comparison.warnings),
        f"**{_conclusion(comparison)}** {_sides(comparison, code)}",
        _basis(comparison),
    ]
    changed = [[*map(code, cells)] for cells in _changes(comparison)]
    parts.append(markdown_table(["Parameter", "A", "B"], changed) if changed else SAME_PARAMETERS)
    for section, rows in _sections(comparison).items():
        lines = []
        for row in rows:
            *numbers, verdict = _figures(row)
            verdict = f"**{verdict}**" if row.verdict in STYLES else verdict
            lines.append([code(row.name), *numbers, verdict])
        parts.append(markdown_table([code(section), *_headings(comparison)], lines))
    parts += [_sentence(note, code) for note in _footnotes(comparison)]
    return "\n\n".join(parts) + "\n"


def as_json(comparison: Comparison) -> str:
    """The comparison as the text of a JSON file."""
    content = asdict(comparison) | {
        "warnings": [_sentence(note, str) for note in comparison.warnings],
        "rows": [asdict(row) | {"difference": row.difference.to_json()} for row in comparison.rows],
        "notes": [_sentence(note, str) for note in comparison.notes],
        "conclusion": _conclusion(comparison),
        "regressed": comparison.regressed,
    }
    return json.dumps(content, indent=2, allow_nan=False, default=str) + "\n"


def _sides(comparison: Comparison, quote: Callable[[str], str]) -> str:
    a, b = (quote(_side_name(side)) for side in (comparison.a, comparison.b))
    return f"A is {a}, B is {b}."


def _sentence(note: Note, quote: Callable[[str], str]) -> str:
    return f"{note.text} {', '.join(map(quote, note.names))}." if note.names else note.text


def _changes(comparison: Comparison) -> Iterator[list[str]]:
    for change in comparison.parameters:
        yield [change.key, _value_text(change.a), _value_text(change.b)]


def _table(headings: list[str], gap: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, gap, 0, 0))
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    return table


def _side_name(side: Side) -> str:
    known = side.commit is None or side.commit.startswith(side.name)
    return side.name if known else f"{side.name} ({str(side.commit)[:7]})"


def _basis(comparison: Comparison) -> str:
    judged = (
        "Judged on the held-out test cases."
        if comparison.test
        else "Judged on cross-validated development cases and the calibration slides."
    )
    sides = [name for name, side in (("A", comparison.a), ("B", comparison.b)) if side.synthetic]
    return f"{judged} The data of {' and '.join(sides)} are synthetic." if sides else judged


def _conclusion(comparison: Comparison) -> str:
    left_out = " Some results were not compared." if comparison.rows and comparison.notes else ""
    warned = " Mind the warnings above." if comparison.warnings else ""
    unrun = "B has changes that were not run, so this does not judge them. " * comparison.b.stale
    return unrun + _tally(comparison) + left_out + warned


def _tally(comparison: Comparison) -> str:
    counts, rows = Counter(row.verdict for row in comparison.rows), len(comparison.rows)
    if not rows:
        return "Nothing could be compared."
    if counts[Verdict.IDENTICAL] == rows:
        return "The compared predictions are identical."
    unknown = counts[Verdict.UNKNOWN]
    if unknown and all(row.p is None for row in comparison.rows):
        return "Cannot tell whether B is better or worse than A."
    clear = [f"{v} in {counts[v]}" for v in (Verdict.WORSE, Verdict.BETTER) if counts[v]]
    found = f"{' and '.join(clear)} of {rows} rows" if clear else "not clearly better or worse"
    return f"B is {found}." + (f" Cannot tell for {unknown} of the rows." if unknown else "")


def _sections(comparison: Comparison) -> dict[str, list[Row]]:
    """The rows of each section in which anything changed."""
    rows = comparison.rows
    changed = (row.section for row in rows if row.verdict != Verdict.IDENTICAL)
    return {section: [row for row in rows if row.section == section] for section in changed}


def _footnotes(comparison: Comparison) -> list[Note]:
    notes = []
    shown = _sections(comparison)
    if same := [*dict.fromkeys(row.section for row in comparison.rows if row.section not in shown)]:
        notes.append(Note("Identical throughout:", same))
    if any(row.allows_for_training for row in comparison.rows):
        text = f"{TRAINING_MARK} Allows for the spread among replicas or folds. Retrained or new: "
        notes.append(Note(text + ", ".join(comparison.retrained) + "."))
    if (tests := sum(row.p is not None for row in comparison.rows)) > 1:
        notes.append(Note(f"Holm p, intervals and verdicts allow for {tests} comparisons."))
    return notes + comparison.notes


def _headings(comparison: Comparison) -> list[str]:
    interval = f"{round(100 * comparison.confidence, 2):g}% interval"
    return ["Cases", "AUC A", "AUC B", "B - A", interval, "p", "Holm p", "Verdict"]


def _figures(row: Row) -> list[str]:
    """The row's text under each of `_headings`."""
    gain = row.difference
    ends = [end for end in (gain.ci_low, gain.ci_high) if end is not None]
    interval = " to ".join(f"{end:+.{bound_digits(end, 3)}f}" for end in ends)
    verdict = f"{row.verdict}: {gain.reason}" if gain.reason else str(row.verdict)
    return [
        str(row.cases),
        *("" if auc is None else f"{auc:.3f}" for auc in (row.auc_a, row.auc_b)),
        "" if gain.value is None else f"{gain.value:+z.3f}",
        interval,
        *("" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}" for p in (row.p, row.p_holm)),
        f"{verdict} {TRAINING_MARK}" if row.allows_for_training else verdict,
    ]


def _value_text(value: Any) -> str:
    text = ABSENT if value == ABSENT else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 1] + "…"
