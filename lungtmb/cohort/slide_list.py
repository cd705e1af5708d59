"""The user's table of slides: one row a file, with its case, source, scale and split."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungtmb.errors import InputError
from lungtmb.tables import tcga
from lungtmb.tables.clinical import parse_side
from lungtmb.tables.faults import Faults, composed
from lungtmb.tables.grids import as_shown
from lungtmb.tables.names import COLUMN_NAMES, IDENTITY
from lungtmb.tables.register import NOT_SELECTED, Register, Row
from lungtmb.tables.sample_types import USABLE, implied_types
from lungtmb.tables.settings import Reading
from lungtmb.tables.sheets import Sheet, read_sheet
from lungtmb.tables.values import is_missing, parse_number, words

COLUMNS: dict[str, Sequence[str]] = {
    **IDENTITY,
    "slide": ["slide", "slide file", "file", "filename", "path", "slide path"],
    "slide_id": ["slide_id"],
    # A bare `id` beside a file name may well be the slide's.
    "case_id": [name for name in IDENTITY["case_id"] if name not in {"id", *IDENTITY["sample"]}],
    "source": ["source", "cohort"],
    "mpp": ["mpp", "microns per pixel", "um per px", "mpp um px"],
    "split": COLUMN_NAMES["split"],
    "exclude": [
        *("exclude", "excluded", "exclusion"),
        *("exclude reason", "exclusion reason", "reason for exclusion"),
    ],
}
PLAIN_NAME = re.compile(r"\w[\w .-]*")
EXCLUDED = "excluded in the slide list"  # the user's own wording may name a patient, and reach Git

# Passing over such a column would train on a withdrawn slide, or on a test slide.
TOO_IMPORTANT_TO_SKIP = re.compile(
    r"exclu|includ|split|\btrain|\b(test|data) ?set|held out|hold ?out|mpp|micron|^set$"
)
# These are also the words of "Test date" and "External ID", so their cells must tell.
MAYBE_A_SPLIT = re.compile(r"\btest\b|extern")
MARK_OF_A_SIDE = re.compile(r"1|x|y|yes|true|test(ing)?|train(ing)?|(ex|in)ternal")

# What a cell under `exclude` says. Anything else is a reason, unless it is too short to tell.
NOT_EXCLUDED = re.compile(
    r"[\W_]*|0([.,]0+)?|[#<\[]?(n[/.]?a|nan|null|none|nil|not applicable)[>\]]?"
    r"|f|false|falsch|faux|fals[eot]|onwaar|fałsz|epätosi|usann|ложь"
    r"|no?|nope|non|nee|nein?|nej|nie|não|nao|ne|nem|ei|нет|否|いいえ"
    r"|(not|non|no|do not|don't|dont) ?exclu(ded?|sion)|no (reason|issues?|problems?)"
    r"|keep|kept|retain(ed)?|included?|use|usable|eligible|ok(ay)?|good|fine|pass(ed)?"
    r"|accept(ed|able)?|valid|adequate|neg(ative)?|nicht ausgeschlossen|non exclue?|hay\u0131r"
)
SHORT_EXCLUSION = re.compile(
    r"\d+|[xyt✓✔✗✘+*]|yes|ja|oui|s[ií]|sim|tak|да|是|ink|pen|dup|oof|ihc|bad"
)
COULD_BE_EITHER = re.compile(
    r".{1,3}|.*\?.*|[=#].*|maybe|perhaps|possibly|unsure|unclear|undecided|pending|tb[acd]"
    r"|(to )?(check|review)|(no|not|do not|don't)\b.*\b(exclu\w*|keep|ok|fine|sure|yet)\b.*"
    r"|no ?[,;:(].*|(keep|include|ok)\b.*"
)


@dataclass(frozen=True)
class Entry:
    """What the list says of one slide. None means that it is silent."""

    place: str
    slide: str
    slide_id: str | None = None
    case_id: str | None = None
    source: str | None = None
    mpp: float | None = None
    split: str | None = None
    sample_type: str | None = None
    left_out: str | None = None  # the reason

    def case_of(self, file: Path) -> str | None:
        """The slide's case, as listed, or else as the file's TCGA barcode says."""
        return tcga.case_of(self.case_id or file.name) or self.case_id

    def type_of(self, file_name: str) -> str | None:
        """The type of its sample, as the file's TCGA barcode or else the list says."""
        return next(iter(implied_types({"sample": file_name})), self.sample_type)


def read_slide_list(path: Path, register: Register) -> list[Entry]:
    """The slide list's entries that name a file.

    `register` has what the tables say of patients and samples.
    """
    entries = slide_entries(read_slide_sheet(path, register.reading), register)
    return [entry for entry in entries if entry.slide]  # a row that is left out needs no file


def read_slide_sheet(path: Path, reading: Reading) -> Sheet:
    """The slide list as a table of text, with its columns found."""
    headings = dict(reading.columns)
    cases = [*COLUMNS["case_id"], headings.pop("case_id", "")]  # meant for the tables, so last
    reading = reading.model_copy(update={"columns": headings})
    return read_sheet(path, COLUMNS | {"case_id": cases}, "slide", reading)


def slide_entries(sheet: Sheet, register: Register) -> list[Entry]:
    """An entry for each row of a slide list. Raises `InputError` with every fault.

    Cases to predict may come without a column of slides. Their entries name no file.
    """
    has_slides = "slide" in sheet.headers
    if has_slides and (doubtful := next(_doubtful_headings(sheet), None)):
        raise InputError(
            f"{sheet.name}: the heading {doubtful!r} is not understood. Rename it to one of "
            f"{', '.join(PARSERS)}, exclude, or to `note` if it means none of them"
        )
    faults = Faults()
    rows = register.rows(sheet, faults, needs_case=not has_slides)
    _carry_sample_types(rows, register)

    def entry(row: Row) -> Entry:
        noted = Faults() if row.set_aside else faults
        if "exclude" in row.cells and row.read("exclude", is_excluded, noted):
            register.put_aside(row, EXCLUDED)
            noted = Faults()
        given = [field for field in PARSERS if has_slides and row.gives(field)]
        values: dict[str, Any] = {f: row.read(f, PARSERS[f], noted) for f in given}
        if has_slides and "slide" not in values:
            noted.add(row.column("slide"), row.number, row.cells["slide"], "names no slide file")
        return Entry(
            f"{sheet.name}, row {row.number}",
            values.pop("slide", None) or "",
            case_id=row.case_id or (row.sample if row.sample in register.cases else None),
            sample_type=row.sample_type,
            left_out=row.set_aside,
            **values,
        )

    entries = list(map(entry, rows))
    faults.raise_any()
    return entries


def is_excluded(text: str) -> bool:
    """Whether a cell under `exclude` excludes its slide.

    Raises ValueError for a word, such as "unknown", that may or may not be a reason.
    """
    phrase = words(text).removesuffix("!")
    if SHORT_EXCLUSION.fullmatch(phrase) and phrase.strip("0"):
        return True
    if NOT_EXCLUDED.fullmatch(phrase) and "?" not in phrase:
        return False
    if is_missing(text) or COULD_BE_EITHER.fullmatch(phrase):
        raise ValueError("it is unclear whether this excludes the slide: expected yes or no")
    return True


def listed_file(slide_list: Path, entry: Entry) -> Path:
    """The file that an entry names. A relative path starts where the list really lies."""
    return (slide_list.resolve() if slide_list.is_symlink() else slide_list).parent / entry.slide


def listed_files(slide_list: Path, reading: Reading) -> set[Path]:
    """The file of each row that meets the conditions. Faults wait until the tables are known."""
    register = Register([], reading)
    rows = register.rows(read_slide_sheet(slide_list, reading), Faults(), needs_case=False)
    selected = [row for row in rows if row.set_aside != NOT_SELECTED]
    names = [row.read("slide", PARSERS["slide"], Faults()) for row in selected]
    return {listed_file(slide_list, Entry("", name)) for name in names if name}


def _doubtful_headings(sheet: Sheet) -> Iterator[str]:
    for heading, cells in sheet.unread.items():
        marks_sides = MAYBE_A_SPLIT.search(words(heading)) and any(
            MARK_OF_A_SIDE.fullmatch(words(text)) for text in cells
        )
        if marks_sides or TOO_IMPORTANT_TO_SKIP.search(words(heading)):
            yield heading


def _carry_sample_types(rows: Sequence[Row], register: Register) -> None:
    """People fill in only the first of a case's rows, so a blank type may repeat the others'."""
    usable = {row.case_id for row in rows if row.sample_type and row.sample_type in USABLE}
    others = {row.case_id: row.sample_type for row in rows if row.sample_type not in USABLE}
    for row in rows:
        blank = row.case_id and not (row.sample_type or row.sample or row.set_aside)
        if blank and row.case_id not in usable and (sample_type := others.get(row.case_id)):
            row.sample_type = sample_type
            register.put_aside(row, sample_type)


def _as_typed(text: str) -> str:
    return composed(as_shown(text).replace("\N{NO-BREAK SPACE}", " "))  # spreadsheets bring those


def _plain_name(text: str) -> str:
    if not PLAIN_NAME.fullmatch(name := _as_typed(text)):  # it will name an output file
        raise ValueError("may hold only letters, digits, spaces and .-_")
    return name


PARSERS: dict[str, Callable[[str], Any]] = {
    "slide": lambda text: _as_typed(text).replace("\\", "/"),
    "slide_id": _plain_name,
    "source": _plain_name,
    "mpp": lambda text: parse_number(text.replace(",", ".")),
    "split": parse_side,
}
