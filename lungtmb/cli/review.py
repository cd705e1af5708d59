"""`lungtmb stale` and `lungtmb review`."""

from pathlib import Path
from typing import Annotated

import typer

from lungtmb.errors import InputError, LungtmbError


def stale() -> None:
    """Fail if the metrics or dvc.lock do not match the code and parameters. Needs no data."""
    from lungtmb.comparison.staleness import stale_in_workspace

    if lines := stale_in_workspace(Path()):
        advice = "These stages are stale. Run `make repro`, and commit dvc.lock and metrics."
        raise LungtmbError("\n".join([*lines, advice]))
    print("The study has no results yet." if lines is None else "Nothing is stale.")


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
