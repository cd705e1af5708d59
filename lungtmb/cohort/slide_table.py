"""Works out each slide's case, source and scale, or why it is left out."""

from collections.abc import Container
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import pandas as pd

from lungtmb.cohort.inventory import Digests, inventory_name
from lungtmb.cohort.settings import InputSettings
from lungtmb.cohort.slide_list import Entry, listed_file, read_slide_list
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.slides.reader import Slide
from lungtmb.tables import tcga

COLUMNS = ["slide_id", "case_id", "source", "split", "path", "md5", "mpp", "place", "excluded"]


def read_slides(
    root: Path, inputs: InputSettings, digests: Digests, known_cases: Container[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """One row a slide file, and the faults of single slides. `known_cases` may be unknown."""
    listed = _entries_by_path(root, inputs, digests) if inputs.slide_list else None
    manifest = set(tcga.read_manifest(root / inputs.manifest)) if inputs.manifest else None

    def exclusion(path: str, entry: Entry) -> str | None:
        name = PurePosixPath(path).name
        if listed is not None and path not in listed:
            return "not in the slide list"
        if entry.exclude:  # the user's own wording may name a patient, and reasons reach Git
            return "excluded in the slide list"
        if manifest is not None and tcga.case_of(name) and name not in manifest:
            return "not in the manifest"
        return tcga.slide_exclusion(name)

    rows, problems = [], list[str]()
    for path, md5 in digests.items():
        file, entry = root / path, (listed or {}).get(path, Entry(place="", slide=path))
        case_id = tcga.case_of(entry.case_id or file.name) or entry.case_id
        excluded, mpp, source = exclusion(path, entry), None, entry.source or inputs.source
        try:
            # Guessing could put two slides of one patient on both sides of a split.
            if not (excluded or case_id or known_cases is None or file.stem in known_cases):
                raise InputError(
                    f"{file.name}: its case is unknown; give `case_id` in a slide list"
                )
            if not excluded:
                mpp = Slide(file, entry.mpp).mpp
        except InputError as error:
            problems += [": ".join(filter(None, [entry.place, each])) for each in error.problems]
            excluded = "faulty"
        if source.casefold() == inputs.source.casefold():
            source = inputs.source
        place = ": ".join(filter(None, [entry.place, path]))
        slide_id, case_id = entry.slide_id or file.stem, case_id or file.stem
        rows.append((slide_id, case_id, source, entry.split, path, md5, mpp, place, excluded))
    return pd.DataFrame(rows, columns=COLUMNS).astype({"mpp": float}), problems


def _entries_by_path(root: Path, inputs: InputSettings, digests: Digests) -> dict[str, Entry]:
    """In a folder of slides, a file's name will do, even without its suffix, if it is unique."""
    slide_list = root / str(inputs.slide_list)
    exact, loose = {}, dict[str, list[str]]()
    for path in digests:
        file = PurePosixPath(_composed(path))
        exact[str(file)] = [path]
        for name in (file.name, file.stem):
            loose.setdefault(name, []).append(path)
    entries: dict[str, Entry] = {}

    def add(entry: Entry) -> None:
        files = [root / inputs.slides / entry.slide] if inputs.slides else []
        names = [inventory_name(file, root) for file in [*files, listed_file(slide_list, entry)]]
        found = [exact[name] for name in map(_composed, names) if name in exact]
        matches = found[0] if found else loose.get(_composed(entry.slide), [])
        if not matches and entry.exclude:
            return
        if not matches:
            raise InputError(
                f"{entry.place}: there is no slide {entry.slide!r}; correct or exclude it"
            )
        if len(matches) > 1:
            raise InputError(f"{entry.place}: several slides match {entry.slide!r}; add its folder")
        if entries.setdefault(matches[0], entry) is not entry:
            raise InputError(f"{entry.place}: {entry.slide!r} is listed twice; remove one row")

    each_or_all_faults(add, read_slide_list(slide_list))
    return entries


def _composed(name: str) -> str:
    return normalize("NFC", name)  # macOS stores a letter and its accent apart
