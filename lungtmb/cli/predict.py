"""`lungtmb predict`: map and score new cases with a saved model."""

import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lungtmb.cli.cohort import Column, Value, Where, Worksheet, named_values, reading_options
from lungtmb.errors import InputError

if TYPE_CHECKING:
    from lungtmb.prediction.result import Prediction

ONE, MANY = "One case", "Many cases"

Weights = Annotated[
    list[Path] | None,
    typer.Option(help="An encoder's safetensors file, if it cannot be fetched. Repeatable."),
]


def _value(text: str, metavar: str) -> "typer.models.OptionInfo":
    option: typer.models.OptionInfo = typer.Option(help=text, metavar=metavar, rich_help_panel=ONE)
    return option


def predict(
    model: Annotated[Path, typer.Option(help="A saved model, such as a study's data/model.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    slide: Annotated[
        list[Path] | None,
        typer.Argument(help="The slides of one case, which are pooled, and any embeddings."),
    ] = None,
    mpp: Annotated[
        float | None, typer.Option(help="Microns per pixel, if the files' are absent or wrong.")
    ] = None,
    age: Annotated[str | None, _value("In years.", "AGE")] = None,
    sex: Annotated[str | None, _value("female, male, F or M.", "SEX")] = None,
    stage: Annotated[str | None, _value("Pathologic stage, such as IIIA or 3.", "STAGE")] = None,
    smoking: Annotated[
        str | None,
        _value("never, current, former, former_over_15y or former_within_15y.", "STATUS"),
    ] = None,
    feature: Annotated[
        list[str] | None,
        _value("A feature that the study declared, as in genes.TP53=1. Repeatable.", "NAME=VALUE"),
    ] = None,
    case_id: Annotated[str | None, _value("By default, the first slide's name.", "NAME")] = None,
    cases: Annotated[
        Path | None,
        typer.Option(
            help="A table with case_id and slide, and any of mpp and the values above.",
            rich_help_panel=MANY,
        ),
    ] = None,
    table: Annotated[
        list[Path] | None,
        typer.Option(help="A further table of values by case. Repeatable.", rich_help_panel=MANY),
    ] = None,
    slides: Annotated[
        Path | None,
        typer.Option(help="The slides' folder; by default the table's.", rich_help_panel=MANY),
    ] = None,
    embeddings: Annotated[
        list[str] | None,
        typer.Option(
            help="A folder of an encoder's embeddings, or for one case a file. Repeatable.",
            metavar="[NAME=]PATH",
        ),
    ] = None,
    weights: Weights = None,
    full: Annotated[
        bool,
        typer.Option(
            "--full", help="Never take the quick route. Without a GPU, it can take hours."
        ),
    ] = False,
    column: Column = None,
    value: Value = None,
    sheet: Worksheet = None,
    where: Where = None,
) -> None:
    """Map and score a case, or a table of cases, with a saved model."""
    if cases and (slide or feature or any([age, sex, stage, smoking, case_id])):
        raise InputError("With `--cases`, each case's slides and values go in the table.")
    if not cases and (table or slides):
        raise InputError("`--table` and `--slides` go with `--cases`.")
    if not cases and (column or sheet or where):
        raise InputError("`--column`, `--sheet` and `--where` go with `--cases`.")
    features = named_values("--feature", feature)
    reading = reading_options(column, value, sheet, where)

    from rich.console import Console

    from lungtmb.prediction.batch import SUMMARY_CSV, predict_table
    from lungtmb.prediction.predictor import PAGE_FILE, Predictor

    unwind_on_sigterm()
    predictor = Predictor(model, weights or [], full=full)
    if cases:
        with resumable():
            results = predict_table(
                predictor,
                cases,
                output,
                tables=table or [],
                slides=slides,
                mpp=mpp,
                embeddings=embeddings,
                reading=reading,
            )
        _report_batch(results, output / SUMMARY_CSV, slides or cases.parent)
        return
    with Console(stderr=True).status("Mapping and scoring"):
        result = predictor.predict(
            slide or [],
            output,
            age=age,
            sex=sex,
            stage=stage,
            smoking=smoking,
            features=features,
            mpp=mpp,
            case_id=case_id,
            embeddings=embeddings,
            reading=reading,
        )
    _report_case(result, output / PAGE_FILE)


def unwind_on_sigterm() -> None:
    """Makes SIGTERM unwind like Ctrl-C, so that a job's time limit leaves no patient's tiles."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


@contextmanager
def resumable(kept: str = "finished cases are kept") -> Iterator[None]:
    """A context for long work, which says after Ctrl-C that it can be resumed, and why."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped. Run it again to go on: {kept}.", file=sys.stderr)
        raise


def _report_case(result: "Prediction", page: Path) -> None:
    from lungtmb.export.view import RESEARCH_ONLY
    from lungtmb.prediction.explanation import summary

    lines = [result.marking, *summary(result)]
    print(*filter(None, lines), RESEARCH_ONLY, f"Page: {page}", sep="\n")


def _report_batch(results: list["Prediction"], summary: Path, slides: Path) -> None:
    counts = Counter(result.status for result in results)
    for marking in dict.fromkeys(result.marking for result in results if result.marking):
        print(marking)
    print(
        f"Scored: {counts['scored']}. No score, with a reason: {counts['no_score']}. "
        f"Failed: {counts['failed']}. See {summary}."
    )
    if quick := sum(result.route == "quick" for result in results):
        print(f"Cases that took the quick route: {quick}. `--full` takes the full one.")
    elif any(result.route for result in results):
        print("Every map is from the full route.")
    if failures := [f"Case {r.case_id}: {r.reason}" for r in results if r.status == "failed"]:
        if any("no such file" in failure for failure in failures):
            failures.append(
                f"The table's paths start at {slides.absolute()}. `--slides` sets that."
            )
        raise InputError(*failures, "Put these right and run again: finished cases are kept.")
