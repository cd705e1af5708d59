"""`lungtmb cohort`: join clinical tables and show what was understood."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from lungtmb.errors import InputError
from lungtmb.tables.fields import CaseField, Unit

if TYPE_CHECKING:
    import pandas as pd

    from lungtmb.tables.records import CaseTable


def cohort(
    tables: Annotated[
        list[Path],
        typer.Argument(help="CSV, TSV, xlsx or MAF files. Where they disagree, the first wins."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    unit: Annotated[Unit, typer.Option(help="The unit of the mutation burden.")] = "count",
    keep_zeros: Annotated[
        bool | None,
        typer.Option(
            "--keep-zeros/--no-keep-zeros",
            help="Whether a burden of 0 is real. By default it is only per megabase.",
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=NAME", help="Your heading for a field. May be repeated."),
    ] = None,
) -> None:
    """Join clinical tables into one row a case."""
    from lungtmb.tables.cases import join_tables, read_tables
    from lungtmb.tables.settings import TableSettings

    settings = TableSettings(
        unit=unit,
        zero_is_unknown=None if keep_zeros is None else not keep_zeros,
        columns=dict(map(_field_and_name, column or [])),
    )
    case_tables = read_tables(tables, settings)
    cases, conflicts = join_tables(case_tables, settings)
    _write(cases, output, inputs=tables)

    for table in case_tables:
        print(_describe_table(table, list(cases.columns)))
    print(f"Wrote {len(cases)} cases to {output}")
    for field in cases.columns.drop("case_id"):
        print(f"  {field}: {_describe_values(cases[field])}")
    if not settings.keeps_zeros and "target" not in cases:
        print("A burden of 0 counts as unknown; --keep-zeros keeps it.")
    if len(conflicts):
        print(f"Conflicts, where the first table wins:\n{conflicts.to_string(index=False)}")


def _field_and_name(option: str) -> tuple[CaseField, str]:
    given, _, name = map(str.strip, option.partition("="))
    fields: tuple[CaseField, ...] = get_args(CaseField)
    for field in fields:
        if field == given and name:
            return field, name
    raise InputError(f"--column {option}: expected FIELD=NAME, with one of {', '.join(fields)}")


def _write(cases: "pd.DataFrame", output: Path, inputs: list[Path]) -> None:
    if output.suffix.lower() in {".xlsx", ".xls", ".tsv"}:
        raise InputError(f"{output}: the output is CSV, so end its name in .csv")
    text = cases.to_csv(
        index=False, lineterminator="\n", float_format=lambda x: str(x).removesuffix(".0")
    )
    try:
        if output.exists() and any(map(output.samefile, inputs)):
            raise InputError(f"{output}: is one of the input tables. Choose another output")
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}") from error


def _describe_table(table: "CaseTable", fields: list[str]) -> str:
    used = [
        f"  {field} from {table.headers[field]!r}" for field in fields if field in table.headers
    ]
    return "\n".join([f"{table.name}: {len(table.records)} cases", *used])


def _describe_values(values: "pd.Series") -> str:
    known = values.dropna()
    if known.empty:
        return f"none known. If a table has it, pass --column {values.name}=NAME"
    if values.name in {"sex", "stage", "smoking", "split"}:
        detail = ", ".join(f"{level}: {n}" for level, n in sorted(known.value_counts().items()))
    elif values.name == "site":
        detail = f"{known.nunique()} distinct"
    else:
        detail = f"{known.min():g} to {known.max():g}, median {known.median():g}"
    return f"{len(known)} known ({detail})"
