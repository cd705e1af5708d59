"""`lungtmb stale` and `lungtmb review`."""

from pathlib import Path
from typing import Annotated

import typer

from lungtmb.errors import InputError, LungtmbError

STALE_ADVICE = "These stages are stale. Run `make repro`, and commit dvc.lock and metrics."
LEFT_OVER_ADVICE = (
    "These outputs are left from another branch or experiment, or were changed. "
    "Run `dvc checkout`, or `dvc pull` if this machine has never had this revision's."
)
NO_RESULTS_ADVICE = "This revision has no results, so these are another's. Run `make repro`."


def stale() -> None:
    """Fail if dvc.lock does not match the code, parameters, metrics, or any outputs in data/."""
    from lungtmb.comparison.repository import open_repository
    from lungtmb.comparison.staleness import left_over_outputs, stale_stages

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
