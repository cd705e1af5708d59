"""Works out each slide's case, source and scale, or why it is left out."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import pandas as pd

from lungtmb.cohort.embedding_table import EmbeddingIndex, Manifest
from lungtmb.cohort.inventory import Digests, inventory_name
from lungtmb.cohort.settings import InputSettings
from lungtmb.cohort.slide_list import Entry, listed_file
from lungtmb.errors import InputError
from lungtmb.pipeline.deferring import UNREAD
from lungtmb.slides.embeddings.encoder import is_embedding_file
from lungtmb.slides.formats import bare_name
from lungtmb.slides.reading.header import header_fault
from lungtmb.slides.reading.opening import SCALE_DOUBT
from lungtmb.slides.reading.reader import Slide
from lungtmb.tables import tcga
from lungtmb.tables.faults import capped, composed, lookalikes, loose_name
from lungtmb.tables.register import NOT_SELECTED, Register

COLUMNS = ["slide_id", "case_id", "source", "split", "path", "md5", "mpp", "place", "excluded"]


class SlideIndex:
    """An index that finds the files that a row of a slide list may mean."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._exact, self._loose = dict[str, str](), dict[str, list[str]]()
        for path in paths:
            file = PurePosixPath(composed(path))
            self._exact[str(file)] = path
            for name in {file.name, file.stem, bare_name(file)}:
                self._loose.setdefault(name, []).append(path)

    def matches(self, paths: Iterable[str], name: str) -> list[str]:
        """The first of `paths` that is there, or else every file so named, with any suffix."""
        found = [self._exact[path] for path in map(composed, paths) if path in self._exact]
        return found[:1] or self._loose.get(composed(name), [])


def read_slides(
    root: Path,
    inputs: InputSettings,
    digests: Digests,
    entries: Sequence[Entry],
    known_cases: Collection[str] | None,
    register: Register,
) -> tuple[pd.DataFrame, list[str]]:
    """A table with a row for each slide, and the faults of single slides.

    `known_cases` is None if the tables could not be read. `digests` may be of embeddings in place
    of slides, and those rows have no `mpp`.
    """
    listed, problems = _entries_by_path(root, inputs, digests, entries)
    manifest = Manifest(root / inputs.manifest) if inputs.manifest else None
    listed_md5s = manifest.md5s if manifest else {}

    def exclusion(path: str, entry: Entry, case_id: str) -> str | None:
        name = PurePosixPath(path).name
        if inputs.slide_list and path not in listed and not tcga.case_of(name):
            return "not in the slide list"
        if entry.left_out:
            return entry.left_out
        if manifest and manifest.leaves_out(name):
            return "not in the manifest"
        return tcga.slide_exclusion(name) or register.why_not_slide(case_id, entry.type_of(name))

    rows, unclaimed, sources = [], [], {loose_name(inputs.source): inputs.source}
    for path in digests | listed:  # an excluded slide counts even if its file is gone
        file, entry = root / path, listed.get(path, Entry(place="", slide=path))
        case_id, named_case = entry.case_of(file), composed(bare_name(file))
        excluded = exclusion(path, entry, case_id or named_case)
        mpp, source, md5 = None, entry.source or inputs.source, digests.get(path)
        try:
            if not excluded:
                check_barcode(case_id, file)
            # Guessing could put two slides of one patient on both sides of a split.
            if not (excluded or case_id or known_cases is None or named_case in known_cases):
                unclaimed.append(file.name)
                excluded = "faulty"
            if not excluded and not is_embedding_file(path):
                mpp, excluded = _scale_or_fault(file, entry, md5, listed_md5s.get(file.name))
        except InputError as error:
            problems += [": ".join(filter(None, [entry.place, each])) for each in error.problems]
            excluded = "faulty"
        source = sources.setdefault(loose_name(source), source)
        place = ": ".join(filter(None, [entry.place, path]))
        slide_id, case_id = entry.slide_id or file.stem, case_id or named_case
        rows.append((slide_id, case_id, source, entry.split, path, md5, mpp, place, excluded))

    if unclaimed:
        problems.append(
            "Give these slides a `case_id` in a slide list, as they are named after no case in "
            f"the tables: {', '.join(unclaimed)}"
        )
    slides = pd.DataFrame(rows, columns=COLUMNS).astype({"mpp": float})
    in_use = slides[slides.excluded.isna()]
    respelt = lookalikes(in_use.case_id, known_cases or ())
    problems += [
        f"{row.place}: case {row.case_id!r} looks like {respelt[row.case_id]!r}; spell them alike"
        for row in in_use[in_use.case_id.isin(respelt)].itertuples()
    ]
    return slides, problems


def check_barcode(case_id: str | None, file: Path) -> None:
    """Raises `InputError` if a TCGA slide is given to another TCGA patient.

    A case may have a name of the user's own.
    """
    case, owner = tcga.case_of(case_id or ""), tcga.case_of(file.name)
    if case and owner and case != owner:
        raise InputError(f"{file.name}: is of case {owner}, not {case}; correct one of the two")


def overridden_mpp(file: Path, given_mpp: float | None) -> float | None:
    """The scale that the file states, if the user's is far from that."""
    if given_mpp is not None:
        with suppress(InputError):  # the usual reason to give one
            if abs(given_mpp / (stated := Slide(file).mpp) - 1) > SCALE_DOUBT:
                return stated
    return None


def _scale_or_fault(
    file: Path, entry: Entry, md5: str | None, manifest_md5: str | None
) -> tuple[float | None, str | None]:
    """A slide's microns per pixel, or else the fault in its header for which it is excluded.

    Only the very file that the manifest lists is excluded so, as its user can do nothing about it.
    """
    if md5 and md5.startswith(UNREAD):  # a plan does not read large slides, and takes them as whole
        md5 = manifest_md5
    if manifest_md5 and md5 == manifest_md5 and entry.mpp is None and (fault := header_fault(file)):
        return None, fault
    try:
        mpp = Slide(file, entry.mpp).mpp
    except InputError as error:
        if manifest_md5 and md5 and md5 != manifest_md5:
            raise InputError(
                f"{file.name}: cannot be used, and its MD5 is not the manifest's, so the download "
                "is damaged or incomplete; delete it and fetch it again"
            ) from error
        raise
    if stated := overridden_mpp(file, entry.mpp):
        print(f"Warning: {entry.place}: mpp {mpp:g} overrides the file's own {stated:g}.")
    return mpp, None


def _entries_by_path(
    root: Path, inputs: InputSettings, digests: Digests, listed: Sequence[Entry]
) -> tuple[dict[str, Entry], list[str]]:
    """In a folder of slides, a file's name will do, even without its suffix, if it is unique."""
    if not inputs.slide_list:
        return {}, []
    slide_list = root / inputs.slide_list
    entries, problems = dict[str, Entry](), []
    slides, embeddings = SlideIndex(digests), EmbeddingIndex(filter(is_embedding_file, digests))
    for entry in listed:
        files = [root / inputs.slides / entry.slide] if inputs.slides else []
        names = [inventory_name(file, root) for file in [*files, listed_file(slide_list, entry)]]
        matches = slides.matches(names, entry.slide) or (names[:1] if entry.left_out else [])
        matches = embeddings.matches(entry.slide) or matches
        if not matches:
            fault = f"there is no slide {entry.slide!r} in a known format; correct or exclude it"
        elif len(matches) > 1 and entry.left_out == NOT_SELECTED:
            continue
        elif len(matches) > 1:
            fault = f"several slides match {entry.slide!r}; add its folder"
        elif entries.setdefault(matches[0], entry) is not entry:
            fault = f"{entry.slide!r} is listed twice; remove one row"
        else:
            continue
        problems.append(f"{entry.place}: {fault}")
    return entries, capped(problems)
