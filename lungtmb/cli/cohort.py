"""`lungtmb cohort`, and the options for reading tables that other commands share."""

import itertools
import re
import shutil
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from lungtmb.errors import InputError
from lungtmb.tables.fields import BOUND, FIELDS, FROM_MAF, CaseField, Unit

if TYPE_CHECKING:
    import pandas as pd

    from lungtmb.tables.records import CaseTable
    from lungtmb.tables.settings import Reading

# The = of a value's own <= or >= divides nothing.
VALUE = re.compile(r"([^:=]+):(.*[^\s_<>]\s*)=(.*)")


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} Repeatable.", rich_help_panel="Tables")


Column = Annotated[list[str] | None, _option("FIELD=NAME", "Your heading for a field.")]
Value = Annotated[
    list[str] | None,
    _option("FIELD:VALUE=MEANING", "What a value means, as in sex:1=male or stage:0=unknown."),
]
Worksheet = Annotated[list[str] | None, _option("NAME", "The worksheet to read.")]
Where = Annotated[
    list[str] | None, _option("COLUMN=VALUE", "Keep only such rows, and their cases.")
]
KeepZeros = Annotated[
    bool | None,
    typer.Option(
        "--keep-zeros/--no-keep-zeros",
        help="Whether a burden of 0 is real. By default, only per megabase and outside TCGA.",
        rich_help_panel="Tables",
    ),
]


def named_values(option: str, given: list[str] | None) -> dict[str, str]:
    """The values of a repeatable option of the form NAME=VALUE, by name."""
    values = {}
    for text in given or []:
        name, _, value = map(str.strip, text.rpartition("="))
        if not name or name in values:
            raise InputError(f"{option} {text}: expected NAME=VALUE, once for each name")
        values[name] = value
    return values


def reading_options(column: Column, value: Value, sheet: Worksheet, where: Where) -> "Reading":
    """The `Reading` that the options `--column`, `--value`, `--sheet` and `--where` give.

    Two conditions on one column are alternatives, and those on different ones must all hold.
    """
    from lungtmb.tables.settings import Reading

    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    conditions = defaultdict(list)
    for field, text, meaning in map(_field_value_and_meaning, value or []):
        meanings[field][text] = meaning
    for option in where or []:
        heading, _, text = map(str.strip, option.partition("="))
        if not (heading.strip("_") and text.strip("_")):
            raise InputError(f"--where {option}: expected COLUMN=VALUE")
        conditions[heading].append(text)
    columns = dict(map(_field_and_name, column or []))
    given = {"columns": columns, "values": dict(meanings), "where": dict(conditions)}
    return Reading.model_validate(given | {"sheet": sheet or None})


def _field_and_name(option: str) -> tuple[str, str]:
    field, _, name = map(str.strip, option.partition("="))
    if field not in get_args(CaseField) or not name:
        fields = ", ".join(get_args(CaseField))
        raise InputError(f"--column {option}: expected FIELD=NAME, with one of {fields}")
    return field, name


def _field_value_and_meaning(option: str) -> list[str]:
    match = VALUE.fullmatch(option)
    if not match or not (match[1].strip() in FIELDS or "." in match[1]):
        raise InputError(
            f"--value {option}: expected FIELD:VALUE=MEANING, with one of {', '.join(FIELDS)}, "
            "or a declared feature such as genes.TP53"
        )
    return [part.strip() for part in match.groups()]


def cohort(
    tables: Annotated[
        list[Path],
        typer.Argument(help="CSV, TSV, Excel or MAF files. Where they disagree, the first wins."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    unit: Annotated[Unit, typer.Option(help="The unit of the mutation burden.")] = "count",
    keep_zeros: KeepZeros = None,
    column: Column = None,
    value: Value = None,
    sheet: Worksheet = None,
    where: Where = None,
) -> None:
    """Join clinical tables into one row a case."""
    from lungtmb.tables.cases import join_tables, read_tables
    from lungtmb.tables.register import tally
    from lungtmb.tables.settings import TableSettings

    settings = TableSettings.of(reading_options(column, value, sheet, where), unit, keep_zeros)
    case_tables, register = read_tables(tables, settings)
    cases, conflicts = join_tables(case_tables, settings)
    _write(cases, output, inputs=tables)

    fields = cases.columns.drop([BOUND, FROM_MAF], errors="ignore")
    for table in case_tables:
        print(_describe_table(table, [*fields, "sample_type"]))
    for line in tally(register.set_aside()):
        print(line)
    print(f"Wrote {_cases(len(cases))} to {output}")
    for field in fields.drop("case_id"):
        print(f"  {field}: {_describe_values(cases[field])}")
    if BOUND in cases:
        print(f"  and {cases[BOUND].count()} burdens that are only bounds, such as <1")
    if FROM_MAF in cases:
        print("Counts from MAF files need their own thresholds: 323 and 200 suit cBioPortal's.")
    if not settings.keeps_zeros and "target" not in cases:
        print("A burden of 0 counts as unknown; --keep-zeros keeps it.")
    if len(conflicts):
        print(f"Conflicts, where the first table wins:\n{conflicts.to_string(index=False)}")


def _write(cases: "pd.DataFrame", output: Path, inputs: list[Path]) -> None:
    if output.suffix.lower() != ".csv":  # by which a study keeps it out of Git
        raise InputError(f"{output}: the output is CSV, so end its name in .csv")
    if BOUND in cases:  # in the burden's own column, so that the file reads back
        burden = cases.columns[cases.columns.get_loc(BOUND) - 1]
        numbers = cases[burden].astype("string").str.removesuffix(".0")
        cases = cases.assign(**{burden: numbers.fillna(cases[BOUND])}).drop(columns=BOUND)
    content = cases.to_csv(
        index=False, lineterminator="\n", float_format=lambda x: str(x).removesuffix(".0")
    ).encode()
    try:
        if output.exists() and any(map(output.samefile, inputs)):
            raise InputError(f"{output}: is one of the input tables. Choose another output")
        if output.is_file() and not _may_replace(output):
            raise InputError(f"{output}: was not written by this command. Choose another output")
        if output.is_file() and output.read_bytes() not in (b"", content):
            _keep_copy(output)  # which may hold corrections by hand
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(content)
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}") from error


def _may_replace(file: Path) -> bool:
    """Whether a file is empty, or has this command's header and no column of the user's."""
    from lungtmb.tables.cases import CLINICAL_TYPES, OUTCOME_TYPES

    header = f"{','.join(CLINICAL_TYPES)},({'|'.join(OUTCOME_TYPES)})(,split)?(,{FROM_MAF})?\r?\n"
    with file.open("rb") as content:
        first_line = content.readline(len(header))
    return not first_line or bool(re.fullmatch(header.encode(), first_line))


def _keep_copy(file: Path) -> None:
    names = (file.with_suffix(f".replaced-{number}.csv") for number in itertools.count(1))
    copy = shutil.copy(file, next(name for name in names if not name.exists()))
    print(f"The earlier {file.name} was different, and is kept as {copy}")


def _cases(count: int) -> str:
    return f"{count} case{'' if count == 1 else 's'}"


def _describe_table(table: "CaseTable", fields: list[str]) -> str:
    used = [
        f"  {field} from {table.headers[field]!r}" for field in fields if field in table.headers
    ]
    return "\n".join([f"{table.name}: {_cases(len(table.records))}", *used])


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
