"""Predicts a table of cases, each on its own, so that one bad slide stops no other case."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from lungtmb.cohort.inventory import parts_of
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.pipeline.checksums import remembered_md5s
from lungtmb.pipeline.files import safe_name, write_json
from lungtmb.pipeline.parallel import with_progress
from lungtmb.prediction.case import Case, OpenedSlide, open_slides
from lungtmb.prediction.embedding_files import (
    GivenEmbeddings,
    OpenedEmbeddings,
    open_embedding_files,
)
from lungtmb.prediction.output_folder import BusyError, claimed, is_published, replace_files
from lungtmb.prediction.predictor import JSON_FILE, Predictor
from lungtmb.prediction.result import Prediction, sheet_row, write_sheet
from lungtmb.prediction.table import CaseFiles, read_case_table
from lungtmb.report.quoting import printable
from lungtmb.tables.settings import AS_WRITTEN, Reading

SUMMARY_CSV, SUMMARY_JSON = "predictions.csv", "predictions.json"
CHECKSUMS_FOLDER = ".lungtmb-checksums"
SUMMARY_TIME_SHARE = 0.05  # at most, among cases without slides, which take only moments each

Opened = tuple[Case, list[OpenedSlide], list[OpenedEmbeddings]]


def predict_table(
    predictor: Predictor,
    cases: str | Path,
    output: str | Path,
    *,
    tables: Iterable[str | Path] = (),
    slides: str | Path | None = None,
    mpp: float | None = None,
    embeddings: GivenEmbeddings = None,
    reading: Reading = AS_WRITTEN,
) -> list[Prediction]:
    """One result for each case of the table `cases`, with the status `failed` for a bad slide.

    `tables` have further values, `slides` is the folder of the files, and `mpp` serves rows that
    give none. `embeddings` is a folder with a file for each slide, or one for each encoder by its
    name. A fault in a table raises `InputError` before any case is begun, as do missing weights and
    an `output` that another run is writing into. `reading` has the user's headings, values and
    selection.
    """
    predictor.model.refuse_as_output(Path(output))
    files = CaseFiles.of(cases, tables, slides, embeddings, mpp)
    listing = read_case_table(files, predictor.model.description, reading)
    return predict_cases(predictor, listing.cases, Path(output))


def predict_cases(predictor: Predictor, cases: Sequence[Case], output: Path) -> list[Prediction]:
    """One result for each of these cases, computed unless `output` has it from an earlier run."""
    if any(case.slides for case in cases):  # or each would fail for the same want
        each_or_all_faults(predictor.networks.weights, predictor.model.description.computed)
    return _Batch(predictor, cases, output).run()


class _Batch:
    """One run over a table of cases, whose summary is kept up to date as it goes."""

    def __init__(self, predictor: Predictor, cases: Sequence[Case], output: Path) -> None:
        self._predictor, self._cases, self._output = predictor, cases, output
        self._results = {case.case_id: self._blank(case, "pending", None) for case in cases}
        self._busy: dict[str, str] = {}  # the cases whose folders another run held
        self._summary_due_s = 0.0

    def run(self) -> list[Prediction]:
        with claimed(self._output):
            self._summarise()  # or an interruption would leave the last run's summary standing
            try:
                self._predict_all(self._open_all())
            finally:
                self._summarise()
        if busy := [why for case, why in self._busy.items() if self._is_pending(case)]:
            raise BusyError(*busy, "Then run this again: finished cases are kept.")
        return list(self._results.values())

    def _predict_all(self, opened: list[Opened]) -> None:
        """An earlier run's results come first, so that none is pending behind a new case."""
        for each in opened:
            with self._failing_alone(each[0]):
                folder = self._output / _folder_of(each[0].case_id)
                if is_published(folder, JSON_FILE, self._predictor.result_key(*each, folder)):
                    self._predict(*each)
        self._summarise()
        waiting = [each for each in opened if self._is_pending(each[0].case_id)]
        for case, slides, files in with_progress(waiting, len(waiting), "Cases"):
            if slides or time.monotonic() >= self._summary_due_s:
                self._summarise()
            with self._failing_alone(case):
                self._predict(case, slides, files)

    def _predict(
        self, case: Case, slides: list[OpenedSlide], files: list[OpenedEmbeddings]
    ) -> None:
        folder = self._output / _folder_of(case.case_id)
        self._results[case.case_id] = self._predictor.predict_opened(case, slides, files, folder)

    def _is_pending(self, case_id: str) -> bool:
        return self._results[case_id].status == "pending"

    def _open_all(self) -> list[Opened]:
        """Which of two cases a shared slide belongs to is unknown, so both fail."""
        opened, names, owners = [], {}, defaultdict(set)
        md5s = self._known_md5s()
        for case in with_progress(self._cases, len(self._cases), "Opening"):
            with self._failing_alone(case):
                slides = open_slides(case, md5s)
                files = open_embedding_files(case, self._predictor.model.description, md5s)
                opened.append((case, slides, files))
                by_md5 = {s.file.md5: s.name for s in slides} | {f.md5: f.name for f in files}
                names[case.case_id] = by_md5
                for md5 in by_md5:
                    owners[md5].add(case.case_id)
        for case, *_ in opened:
            with self._failing_alone(case):
                for md5, name in names[case.case_id].items():
                    if others := owners[md5] - {case.case_id}:
                        raise InputError(f"{name}: case {min(others)} has the same slide")
        return [each for each in opened if self._is_pending(each[0].case_id)]

    def _known_md5s(self) -> dict[Path, str]:
        """Remembered, so that a rerun reads only the files that changed."""
        # A file that cannot be read will fail its own case, and must not stop the others here.
        with suppress(OSError):
            paths = [path for case in self._cases for path in case.paths if path.is_file()]
            parts = [part for path in paths for part in parts_of(path)]
            return remembered_md5s(parts, self._output / CHECKSUMS_FOLDER)
        return {}

    @contextmanager
    def _failing_alone(self, case: Case) -> Iterator[None]:
        try:
            yield
        except BusyError as error:  # the case stays pending
            self._busy[case.case_id] = f"{error}."
        except InputError as error:
            folder = self._output / _folder_of(case.case_id)
            places = [folder, self._predictor.model.folder, *case.paths]
            reason = _without_folders(". ".join(error.problems), places) + "."
            if (folder / JSON_FILE).exists():
                reason += " Its folder still holds the result of an earlier run."
            self._results[case.case_id] = self._blank(case, "failed", reason)

    def _blank(
        self, case: Case, status: Literal["pending", "failed"], reason: str | None
    ) -> Prediction:
        model = self._predictor.model
        return Prediction(
            case_id=case.case_id,
            status=status,
            target=model.description.target,
            reason=reason,
            values=case.values,
            model_source=model.description.source,
            model_sha256=model.sha256,
        )

    def _summarise(self) -> None:
        def write(folder: Path) -> None:
            results, model = self._results.values(), self._predictor.model.description
            done = {r.case_id for r in results if r.status in {"scored", "no_score"}}
            rows = (
                sheet_row(r, model)
                | {"folder": _folder_of(r.case_id) if r.case_id in done else None}
                for r in results
            )
            write_sheet(folder / SUMMARY_CSV, rows)
            write_json(folder / SUMMARY_JSON, [r.to_json() for r in results])

        started_s = time.monotonic()
        replace_files(self._output, [SUMMARY_CSV, SUMMARY_JSON], None, write)
        self._summary_due_s = started_s + (time.monotonic() - started_s) / SUMMARY_TIME_SHARE


def _folder_of(case_id: str) -> str:
    return f"cases/{safe_name(case_id)}"


def _without_folders(message: str, paths: Iterable[Path]) -> str:
    """The summary gets passed around, so it shows nothing of this machine's layout."""
    names = {str(form): path.name for path in paths for form in (path, path.absolute())}
    pattern = "|".join(map(re.escape, sorted(names.keys() - {"."}, key=len, reverse=True)))
    return printable(re.sub(pattern, lambda found: names[found[0]], message))
