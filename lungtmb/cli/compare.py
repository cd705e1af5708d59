"""The commands that judge a change: `compare`, `stale` and `review`."""

import sys
import traceback
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lungtmb.errors import InputError, LungtmbError

REGRESSED, FAILED = 1, 2  # exit statuses
PIPED_WIDTH = 120  # characters
STALE_ADVICE = "These stages are stale. Run `dvc repro`, and commit dvc.lock and metrics."
LEFT_OVER_ADVICE = (
    "These outputs are left from another branch or experiment, or from a stage that failed, or "
    "were changed. To have this revision's, run `dvc checkout`, or `dvc pull` if this machine has "
    "never had them. After a failure, mend its cause and run `dvc repro`."
)
NO_RESULTS_ADVICE = (
    "This revision has no results, so these outputs are left from another one. Run `dvc repro`."
)


class Format(StrEnum):
    """How a comparison is printed."""

    TABLE = "table"
    MARKDOWN = "markdown"
    JSON = "json"


def compare(
    rev_a: Annotated[str, typer.Argument(help="The baseline: a branch, commit or experiment.")],
    rev_b: Annotated[str, typer.Argument(help="The change.")] = "workspace",
    test: Annotated[
        bool, typer.Option("--test", help="Judge on the held-out cases. Do this once, at the end.")
    ] = False,
    output: Annotated[Format, typer.Option("--format")] = Format.TABLE,
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Exit with 1 if any row is worse, or 2 if REV_B is stale."
        ),
    ] = False,
) -> None:
    """Say which differences in AUC between two revisions are more than noise."""
    from rich.console import Console

    from lungtmb.comparison import views
    from lungtmb.comparison.compare import compare_revisions

    try:
        comparison = compare_revisions(Path(), rev_a, rev_b, test)
        if output == Format.TABLE:
            width = None if sys.stdout.isatty() else PIPED_WIDTH
            Console(width=width).print(views.terminal(comparison))
        else:
            view = views.as_json if output == Format.JSON else views.markdown
            print(view(comparison), end="", flush=True)
    except LungtmbError as error:
        print(error, file=sys.stderr)
        raise typer.Exit(FAILED) from error
    except Exception as error:  # Python's own exit status would read as a regression
        traceback.print_exc()
        raise typer.Exit(FAILED) from error
    if fail_on_regression and comparison.regressed:
        raise typer.Exit(REGRESSED)
    if fail_on_regression and comparison.b.stale:  # or a change that was never run would pass
        raise typer.Exit(FAILED)


def stale() -> None:
    """Fail if dvc.lock does not match the code, parameters, metrics, or any outputs in data/."""
    from lungtmb.comparison.staleness import left_over_outputs, open_repository, stale_stages

    with open_repository(Path()) as repo:
        stages, outputs = stale_stages(repo), left_over_outputs(repo)
    lines = [*stages, STALE_ADVICE] if stages else []
    if outputs:
        lines += [*outputs, NO_RESULTS_ADVICE if stages is None else LEFT_OVER_ADVICE]
    if lines:
        raise LungtmbError("\n".join(lines))
    print("The study has no results yet." if stages is None else "Nothing is stale.")


def review(
    base: Annotated[str, typer.Argument(help="The branch or commit that HEAD would merge into.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Write the Markdown to this file."),
    ] = None,
    synthetic: Annotated[
        bool, typer.Option("--synthetic", help="Run the smoke profile even if there is a remote.")
    ] = False,
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Also fail if a model is worse on the study's own cases."
        ),
    ] = False,
) -> None:
    """Check HEAD as a pull request would: staleness, validation and a paired comparison."""
    from lungtmb.review.review import review_branch

    if output and not output.parent.is_dir():
        raise InputError(f"There is no folder {output.parent}.")
    found = review_branch(Path(), base, use_remote=not synthetic)
    if output:
        output.write_text(found.markdown(), encoding="utf-8")
    else:
        print(found.markdown())
    problems = [f"{failure}." for failure in found.failures]
    if found.stale:
        problems.append("Committed results are stale. `lungtmb stale` says why.")
    if fail_on_regression and found.regressed:
        problems.append("The comparison shows a regression.")
    if problems:
        raise LungtmbError("\n".join(problems))
