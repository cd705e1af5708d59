"""The `lungtmb` command. Each subcommand imports its libraries only when it runs."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from lungtmb.cli.cohort import cohort
from lungtmb.cli.compare import compare, review, stale
from lungtmb.cli.encode import encode
from lungtmb.cli.evaluate import evaluate
from lungtmb.cli.inspect import inspect
from lungtmb.cli.plan import plan
from lungtmb.cli.predict import predict
from lungtmb.cli.study import fetch, init, is_study, profile, require_study, store
from lungtmb.cli.suggest import suggest
from lungtmb.errors import InputError, LungtmbError
from lungtmb.pipeline.process import tune_process

NEED_A_STUDY = {"profile", "fetch", "plan", "suggest"}
# Only a study's own copy of the code knows all of that study's parameters and image models.
NEED_OWN_CODE = {*NEED_A_STUDY, "predict", "evaluate", "compare"}
OWN_COPY = Path("lungtmb/cli/app.py")

app = typer.Typer(
    help="Predict tumour mutation burden from H&E slides. For research only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(init, profile, fetch, cohort, inspect, plan, suggest, encode, predict, evaluate),
    *(compare, review, stale, store),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the installed version.")
    ] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"lungtmb {metadata.version('lungtmb')}")
        raise typer.Exit


def main() -> None:
    """Runs the command line, with the study's own copy of the code where a command needs that."""
    command = "".join(sys.argv[1:2])
    try:
        if command in NEED_A_STUDY and "--help" not in sys.argv:
            require_study()
        if command in NEED_OWN_CODE and is_study(Path()) and not OWN_COPY.samefile(__file__):
            _hand_over(command)
        tune_process()
        app(prog_name="lungtmb")  # or a study's own copy calls itself "-c"
    except LungtmbError as error:
        sys.exit(str(error))


def _hand_over(command: str) -> None:
    """Replaces this process with the study's own command line, which alone then hears Ctrl-C."""
    if not re.search(rf"\b{command}\b", OWN_COPY.read_text("utf-8")):
        raise InputError(
            f"This study's copy of lungtmb has no command `{command}`. "
            "`lungtmb init --upgrade` brings it up to date."
        )
    program = "import sys; sys.path.insert(0, ''); from lungtmb.cli.app import main; main()"
    os.execv(sys.executable, [sys.executable, "-c", program, *sys.argv[1:]])
