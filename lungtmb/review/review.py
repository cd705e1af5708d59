"""A pull request's job: staleness, the gate, reruns, the comparison and its summary."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from lungtmb.comparison.staleness import stale_in_workspace
from lungtmb.errors import InputError
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.pipeline.params import PARAMS_FILE, lookup, read_yaml
from lungtmb.report.quoting import more_backticks_than
from lungtmb.review.routes import AFTER, BEFORE, FromRemote, OnSyntheticData, Route
from lungtmb.review.scratch import (
    Scratch,
    StepError,
    commits_to_review,
    default_remote,
    has_uncommitted_changes,
)

LOG_FILE = Path("local/review.log")
BLOCK_CHARACTERS = 10_000  # six of these fit in a GitHub comment, which holds 65,536
METRICS_DIFF = ("metrics", "diff", "--all")  # so that each AUC's count shows, changed or not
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
    """What a review found. It names no case and no path, so it may be published."""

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
        """The review as a GitHub comment."""
        label = " (SYNTHETIC DATA)" if self.synthetic else ""
        parts = [f"## Review of {self.head[:7]} against {self.base[:7]}{label}", self.route]
        parts += [f"**Failed.** {failure}." for failure in self.failures]
        if self.failures:
            parts.append(
                "Errors can name cases, so they are not shown here. "
                f"`lungtmb review` on your machine writes them to `{LOG_FILE.as_posix()}`."
            )
        if self.stale:
            parts.append("**Committed results are stale.** Run `dvc repro`, and commit.")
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


def review_branch(study: Path, base: str, use_remote: bool = True) -> Review:
    """The review of HEAD against the commit at which it left `base`.

    Both are rerun outside the study: from the DVC remote if there is one, else on synthetic data.
    """
    review = Review(*commits_to_review(study, base))
    if has_uncommitted_changes(study):
        review.notes.append("**Changes that are not committed were left out.**")
    remote = default_remote(study) if use_remote else None
    (study / LOG_FILE).parent.mkdir(exist_ok=True)
    with TemporaryDirectory() as parent, (study / LOG_FILE).open("w", buffering=1) as log:
        scratch = Scratch(Path(parent), log)
        try:
            scratch.fetch(study, [review.base, review.head], remote)
            _fill(review, scratch, has_remote=bool(remote))
        except StepError as error:
            review.failures.append(str(error))
        except InputError as error:  # may quote a file, or name this machine's folders
            print(error, file=log)
            review.failures.append("A parameter file, `dvc.yaml` or `dvc.lock` cannot be read")
    return review


def _fill(review: Review, scratch: Scratch, has_remote: bool) -> None:
    scratch.checkout(review.head)
    review.stale = stale_in_workspace(scratch.folder)
    has_results = review.stale is not None
    # On the parameters as committed: the smoke profile would hide a bad value.
    scratch.run_unrecorded("check")
    review.synthetic = lookup(read_yaml(scratch.folder / PARAMS_FILE), "inputs.source") == SYNTHETIC
    base = review.base if _passes_check(review, scratch) else None

    route: Route
    if has_remote and has_results:
        route, review.route = FromRemote(scratch), REMOTE_ROUTE
    else:
        reason = "no results are committed" if has_remote else "this run has no DVC remote"
        review.synthetic, review.route = True, SYNTHETIC_ROUTE.format(reason=reason)
        route = OnSyntheticData(scratch, base or review.head, review.head)
        print("This runs the smoke profile, which takes some minutes.", file=sys.stderr)

    if base:
        commits = base[:12], review.head[:12]
        review.tables["dvc params diff"] = scratch.dvc("params", "diff", "--no-path", *commits)
        if has_results and isinstance(route, OnSyntheticData):
            title = "dvc metrics diff of the study's committed results, which were not rerun"
            review.tables[title] = scratch.dvc(*METRICS_DIFF, *commits)
    comparable = base and _rerun_base(review, scratch, route)
    print("Rerunning the head.", file=sys.stderr)
    route.rerun(review.head)
    scratch.keep_as(AFTER)
    if comparable:
        review.notes += route.notes
        _compare(review, scratch)
        review.regressed &= isinstance(route, FromRemote)  # a smoke run is no evidence of one
    route.validate()
    review.validated = True


def _passes_check(review: Review, scratch: Scratch) -> bool:
    scratch.checkout(review.base)
    try:
        scratch.run_unrecorded("check")
    except StepError as error:
        review.notes.append(_no_comparison(error))
        return False
    return True


def _rerun_base(review: Review, scratch: Scratch, route: Route) -> bool:
    """Whether the base ran. A broken one does not fail the review, or nothing could repair it."""
    print("Rerunning the base.", file=sys.stderr)
    try:
        route.rerun(review.base)
    except StepError as error:
        review.notes.append(_no_comparison(error))
        return False
    scratch.keep_as(BEFORE)
    return True


def _no_comparison(error: StepError) -> str:
    return f"**There is no comparison, as the base could not be rerun.** {error}."


def _compare(review: Review, scratch: Scratch) -> None:
    review.tables["dvc metrics diff"] = scratch.dvc(*METRICS_DIFF, BEFORE, AFTER)
    # With the head's own code, as only that knows the image models which the study has added.
    command = (sys.executable, "-m", "lungtmb.review.paired", BEFORE, AFTER)
    printed = scratch.run(*command, failure="The paired comparison failed")
    paired = json.loads(printed.splitlines()[-1])  # an added model may print as it loads
    review.comparison, review.regressed = paired["markdown"], paired["regressed"]


def _block(text: str) -> str:
    fence = "``" + more_backticks_than(text)
    return f"{fence}text\n{_cut(text, BLOCK_CHARACTERS).rstrip()}\n{fence}"


def _cut(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return text[:characters].rpartition("\n")[0] + "\n\n(The rest is too long to show.)"
