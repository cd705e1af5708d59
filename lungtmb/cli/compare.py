"""`lungtmb compare`."""

import sys
import traceback
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lungtmb.errors import LungtmbError

REGRESSED, FAILED = 1, 2  # exit statuses
PIPED_WIDTH = 120  # characters


class Format(StrEnum):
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
