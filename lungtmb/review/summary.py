"""A review's findings as Markdown, for a job summary and a comment."""

from dataclasses import dataclass, field
from pathlib import Path

from lungtmb.report.quoting import more_backticks_than

LOG_FILE = Path("local/review.log")
BLOCK_CHARACTERS = 10_000  # six of these fit in a GitHub comment, which holds 65,536
REMOTE_ROUTE = (
    "Stage two and its evaluation were rerun on the per-case tables in the DVC remote, before and "
    "after the change."
)
SYNTHETIC_ROUTE = (
    "The smoke profile was run on a synthetic cohort before and after the change, as {reason}. "
    "That shows whether the pipeline works and which figures move, not whether the change helps."
)


@dataclass
class Review:
    base: str
    head: str
    synthetic: bool = False  # the data, by either route
    route: str = ""
    stale: list[str] | None = None  # None where there are no committed results
    validated: bool = False
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    comparison: str = ""
    regressed: bool = False
    tables: dict[str, str] = field(default_factory=dict)  # DVC's output, by command

    def markdown(self) -> str:
        label = " (SYNTHETIC DATA)" if self.synthetic else ""
        parts = [f"## Review of {self.head[:7]} against {self.base[:7]}{label}", self.route]
        parts += [f"**Failed.** {failure}." for failure in self.failures]
        if self.failures:
            parts.append(
                "Errors can name cases, so they are not shown here. "
                f"`lungtmb review` on your machine writes them to `{LOG_FILE.as_posix()}`."
            )
        if self.stale:
            parts.append("**Committed results are stale.** Run `make repro`, and commit.")
            parts.append(_block("\n".join(self.stale)))
        elif self.stale is not None:
            parts.append("The committed metrics and `dvc.lock` match the code and parameters.")
        if self.validated:
            parts.append("The cohort and its splits pass validation.")
        parts += [*self.notes, _cut(self.comparison, 2 * BLOCK_CHARACTERS)]
        for command, table in self.tables.items():
            body = _block(table) if table.strip() else "No change."
            parts.append(f"<details><summary>{command}</summary>\n\n{body}\n\n</details>")
        return "\n\n".join(filter(None, parts)) + "\n"


def _block(text: str) -> str:
    fence = "``" + more_backticks_than(text)
    return f"{fence}text\n{_cut(text, BLOCK_CHARACTERS).rstrip()}\n{fence}"


def _cut(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return text[:characters].rpartition("\n")[0] + "\n\n(The rest is too long to show.)"
