"""Works out each slide's case, source and scale, or why it is left out."""

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import pandas as pd

from lungtmb.cohort.inventory import Digests
from lungtmb.cohort.settings import InputSettings
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.slides.reader import Slide
from lungtmb.tables import tcga
from lungtmb.tables.sheets import read_sheet
from lungtmb.tables.values import parse_number

COLUMNS = ["slide_id", "case_id", "source", "split", "path", "md5", "mpp", "excluded"]
LIST_COLUMNS = {
    "slide": ["slide", "file", "filename", "path"],
    "slide_id": ["slide_id"],
    "case_id": ["case_id", "case", "patient_id", "patient"],
    "source": ["source"],
    "mpp": ["mpp"],
    "split": ["split"],
    "exclude": ["exclude"],
}
PLAIN_NAME = re.compile(r"\w[\w .-]*")
NOT_EXCLUDED = {"", "no", "n", "false", "0"}
SIDES = {"development": "development", "train": "development"} | dict.fromkeys(
    ["held_out", "test"], "held_out"
)

Entry = dict[str, str]  # the cells of one row of the slide list that are not blank


def read_slides(
    root: Path, inputs: InputSettings, digests: Digests, known_cases: Collection[str]
) -> pd.DataFrame:
    """One row a slide file."""
    listed = _read_list(root, inputs, digests) if inputs.slide_list else None
    manifest = set(tcga.read_manifest(root / inputs.manifest)) if inputs.manifest else None

    def exclusion(path: str, entry: Entry) -> str | None:
        name = PurePosixPath(path).name
        if listed is not None and path not in listed:
            return "not in the slide list"
        # The user's own wording may name a patient, and these reasons reach Git.
        if entry.get("exclude", "").lower() not in NOT_EXCLUDED:
            return "excluded in the slide list"
        if manifest is not None and tcga.case_of(name) and name not in manifest:
            return "not in the manifest"
        return tcga.slide_exclusion(name)

    def describe(path: str) -> dict[str, object]:
        entry, file = (listed or {}).get(path, {}), root / path
        case_id = entry.get("case_id") or tcga.case_of(file.name)
        row: dict[str, object] = {
            "slide_id": entry.get("slide_id", file.stem),
            "case_id": case_id or file.stem,
            "source": entry.get("source", inputs.source),
            "path": path,
            "md5": digests[path],
            "excluded": exclusion(path, entry),
        }
        if row["excluded"]:
            return row
        # Guessing could put two slides of one patient on both sides of a split.
        if not case_id and file.stem not in known_cases:
            raise InputError(f"{file.name}: its case is unknown; give `case_id` in a slide list")
        return row | {"split": _side(entry), "mpp": Slide(file, _mpp(entry)).mpp}

    return pd.DataFrame(each_or_all_faults(describe, digests), columns=COLUMNS)


def _read_list(root: Path, inputs: InputSettings, digests: Digests) -> dict[str, Entry]:
    """Entries by path. A bare file name will do where only one file has it."""
    sheet = read_sheet(root / str(inputs.slide_list), LIST_COLUMNS, key="slide")
    by_name: dict[str, list[str]] = {}
    for path in digests:
        by_name.setdefault(PurePosixPath(path).name, []).append(path)
    entries: dict[str, Entry] = {}

    def add(row: int) -> None:
        entry = {field: text for field, text in sheet.loc[row].items() if text}
        entry["place"] = place = f"{inputs.slide_list}, row {row}"
        name = entry.get("slide", "").replace("\\", "/")
        exact = PurePosixPath(str(inputs.slides), name).as_posix()
        matches = [exact] if exact in digests else by_name.get(name, [])
        if not matches and entry.get("exclude", "").lower() not in NOT_EXCLUDED:
            return
        for field in ("slide_id", "source"):  # both name output files
            if not PLAIN_NAME.fullmatch(entry.get(field, "blank")):
                raise InputError(f"{place}: {field} may hold only letters, digits, spaces and .-_")
        if len(matches) != 1:
            raise InputError(f"{place}: {len(matches)} slides in {inputs.slides} match {name!r}")
        if entries.setdefault(matches[0], entry) is not entry:
            raise InputError(f"{place}: {name!r} is listed twice")

    each_or_all_faults(add, sheet.index)
    return entries


def _side(entry: Entry) -> str | None:
    if "split" not in entry:
        return None
    if side := SIDES.get(entry["split"].lower().replace("-", "_").replace(" ", "_")):
        return side
    raise InputError(f"{entry['place']}: split {entry['split']!r} is none of {', '.join(SIDES)}")


def _mpp(entry: Entry) -> float | None:
    try:
        return parse_number(entry["mpp"]) if "mpp" in entry else None
    except ValueError as error:
        raise InputError(f"{entry['place']}: mpp {entry['mpp']!r}: {error}") from error
