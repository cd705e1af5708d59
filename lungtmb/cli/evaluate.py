"""`lungtmb evaluate`: measure a saved model on a labelled cohort."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lungtmb.cli.cohort import (
    Column,
    KeepZeros,
    Value,
    Where,
    Worksheet,
    named_values,
    reading_options,
)
from lungtmb.cli.predict import Weights, resumable, unwind_on_sigterm
from lungtmb.errors import InputError
from lungtmb.tables.fields import Unit

FILES, LABELS, TESTS, PATTERNS = "Files", "Labels", "Tests", "Tissue patterns"


def _option(panel: str, text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, **more)


def evaluate(
    model: Annotated[Path, typer.Option(help="A saved model, such as a study's data/model.")],
    cases: Annotated[
        Path,
        typer.Option(help="A table with case_id, the outcome, clinical values and any slides."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    table: Annotated[
        list[Path] | None, _option(FILES, "A further table by case, or MAF files. Repeatable.")
    ] = None,
    slides: Annotated[Path | None, _option(FILES, "The slides' folder.")] = None,
    embeddings: Annotated[
        list[str] | None,
        _option(FILES, "A folder of an encoder's embeddings. Repeatable.", metavar="[NAME=]DIR"),
    ] = None,
    weights: Weights = None,
    mpp: Annotated[
        float | None, _option(FILES, "Microns per pixel, if the files' are absent or wrong.")
    ] = None,
    unit: Annotated[
        Unit | None, _option(LABELS, "The burden's unit, if not the model's. Needs --threshold.")
    ] = None,
    threshold: Annotated[
        float | None, _option(LABELS, "TMB-high is this much or more. By default, the model's.")
    ] = None,
    keep_zeros: KeepZeros = None,
    primary: Annotated[
        str | None, _option(TESTS, "The model of the primary test.", metavar="MODEL")
    ] = None,
    baseline: Annotated[
        str | None, _option(TESTS, "The model that it must beat.", metavar="MODEL")
    ] = None,
    draws: Annotated[int, _option(TESTS, "For each bootstrap and permutation test.", min=1)] = 1000,
    seed: Annotated[int, _option(TESTS, "Of those draws.", min=0, max=2**31 - 1)] = 0,
    annotations: Annotated[
        Path | None, _option(PATTERNS, "A folder of outlines or masks, to test the pattern maps.")
    ] = None,
    alias: Annotated[
        list[str] | None,
        _option(PATTERNS, "Your name for a class; NAME= ignores it.", metavar="NAME=CLASS"),
    ] = None,
    color: Annotated[
        list[str] | None,
        _option(PATTERNS, "A class's #RRGGBB or value in label images.", metavar="CLASS=COLOR"),
    ] = None,
    column: Column = None,
    value: Value = None,
    sheet: Worksheet = None,
    where: Where = None,
) -> None:
    """Measure a saved model on a labelled cohort, refitting nothing."""
    if (alias or color) and not annotations:
        raise InputError("`--alias` and `--color` go with `--annotations`.")
    reading = reading_options(column, value, sheet, where)
    aliases = {name: meaning or None for name, meaning in named_values("--alias", alias).items()}
    colors = {n: int(c) if c.isdecimal() else c for n, c in named_values("--color", color).items()}

    from lungtmb.external.patterns import Annotations
    from lungtmb.external.report import findings
    from lungtmb.external.validation import REPORT_FILE, evaluate_table
    from lungtmb.prediction.predictor import Predictor
    from lungtmb.stats.estimate import StatisticsSettings

    unwind_on_sigterm()
    with resumable():
        results = evaluate_table(
            Predictor(model, weights or []),
            cases,
            output,
            tables=table or [],
            slides=slides,
            mpp=mpp,
            embeddings=embeddings,
            reading=reading,
            annotations=Annotations(annotations, aliases, colors) if annotations else None,
            unit=unit,
            threshold=threshold,
            keep_zeros=keep_zeros,
            primary=primary,
            baseline=baseline,
            statistics=StatisticsSettings(seed=seed, draws=draws),
        )
    print(*findings(results), f"The report is {output / REPORT_FILE}.", sep="\n\n")
    if results.failures:
        raise InputError(
            *results.failures, "Put these right and run again: finished cases are kept."
        )
    if results.measured_nothing:
        raise InputError("No case could be scored, so nothing was measured.")
