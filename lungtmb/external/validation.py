"""Measures a saved model on a labelled cohort, and writes the results."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import copyfile
from typing import Any

import pandas as pd

from lungtmb.cohort.losses import losses_by_subgroup
from lungtmb.cohort.target import Target
from lungtmb.errors import InputError
from lungtmb.evaluation.analyses import analyse
from lungtmb.evaluation.question import Question, QuestionSettings, settle
from lungtmb.evaluation.tmb import tmb_metrics
from lungtmb.external.labels import Outcome, read_labels, why_unusable
from lungtmb.external.patterns import SOURCE, Annotations, measure_patterns
from lungtmb.external.report import write_external_report
from lungtmb.external.results import ExternalResults
from lungtmb.external.scores import ScoredCohort, score_cohort, why_not_examined
from lungtmb.external.shift import cohort_shift
from lungtmb.pipeline.files import write_json
from lungtmb.prediction.batch import predict_cases
from lungtmb.prediction.description import Description
from lungtmb.prediction.embedding_files import GivenEmbeddings
from lungtmb.prediction.output_folder import claimed, replace_files, scratch_folder
from lungtmb.prediction.predictor import Predictor
from lungtmb.prediction.result import Prediction, write_sheet
from lungtmb.prediction.table import CaseFiles, read_case_table
from lungtmb.stats.estimate import StatisticsSettings
from lungtmb.tables.fields import Unit
from lungtmb.tables.maf import maf_files
from lungtmb.tables.settings import AS_WRITTEN, Reading
from lungtmb.tmb.settings import AnalysisSettings
from lungtmb.tmb.thresholds import PRIMARY

REPORT_FILE, METRICS_FILE, CASES_FILE = "report.html", "metrics.json", "evaluated_cases.csv"
# A new study's settings.
STATISTICS = StatisticsSettings(seed=0, draws=1000)
ANALYSES = AnalysisSettings(calibration_bins=5, triage_sensitivities=[], min_cases_per_class=5)


def evaluate_table(
    predictor: Predictor,
    cases: str | Path,
    output: str | Path,
    *,
    tables: Iterable[str | Path] = (),
    slides: str | Path | None = None,
    mpp: float | None = None,
    embeddings: GivenEmbeddings = None,
    reading: Reading = AS_WRITTEN,
    annotations: Annotations | None = None,
    unit: Unit | None = None,
    threshold: float | None = None,
    keep_zeros: bool | None = None,
    primary: str | None = None,
    baseline: str | None = None,
    statistics: StatisticsSettings = STATISTICS,
) -> ExternalResults:
    """The results of a saved model on the labelled `cases`, which are also written into `output`.

    The arguments up to `reading` are those of `predict_table`. The others are the options of
    `lungtmb evaluate`. A fault in a table raises `InputError` before any case is begun. A case
    whose files cannot be used is counted, and listed among the results' `failures`.
    """
    output, model = Path(output), predictor.model.description
    predictor.model.refuse_as_output(output)
    outcome = Outcome.of(model, reading, unit, threshold, keep_zeros)
    _refuse_unknown_models([primary, baseline], model)
    paths = [Path(cases), *map(Path, tables)]
    clinical = [path for path in paths[1:] if not maf_files(path)]
    files = CaseFiles.of(cases, clinical, slides, embeddings, mpp)
    listing = read_case_table(files, model, outcome.tables, needs_images=False)
    labels = read_labels(paths, listing.cases, outcome, model)
    left_out = why_not_examined(listing.cases, labels, outcome.targets.get(PRIMARY))
    not_run = why_unusable(labels[left_out.isna()], outcome)
    if not_run and not annotations:
        raise InputError(f"{paths[0].name}: no AUC can be measured, as {not_run}")

    metrics: dict[str, Any] = {"model": _facts(predictor), "statistics": statistics.model_dump()}
    frames, results, scored = dict[str, pd.DataFrame](), list[Prediction](), None
    if annotations:  # first, so that their faults show early
        patterns = measure_patterns(predictor, listing, annotations, output, statistics)
        metrics["histology"], frames["confusion"] = {SOURCE: patterns.metrics}, patterns.confusion
    if not_run:
        metrics["tmb"], left_out = {"not_run": not_run}, left_out.fillna("no AUC can be measured")
    else:
        wanted = [case for case in listing.cases if pd.isna(left_out[case.case_id])]
        if not model.networks:  # then nothing would read the files
            wanted = [replace(case, slides=[], embeddings=[]) for case in wanted]
        results = predict_cases(predictor.in_full(), wanted, output)
        scored = score_cohort(results, labels, left_out, model, outcome.targets)
        question, left_out = _question(model, scored, primary, baseline), scored.left_out
        burdens = labels.get("burden")
        tests = tmb_metrics(scored.predictions, scored.fitted, statistics, question, burdens)
        metrics["tmb"] = {"question": question.model_dump(), **tests}
        metrics["shift"] = cohort_shift(scored, results, model)
        frames |= {"cases": scored.features, "predictions": scored.predictions}
        frames |= analyse(
            scored.features,
            scored.predictions,
            scored.fitted,
            model.tumor_classes,
            ANALYSES,
            statistics,
            question,
        )
    metrics["cohort"] = _flow(left_out, listing.set_aside.reason)
    if scored:
        metrics["cohort"] |= _gaps(scored, outcome.targets[PRIMARY])
    found = ExternalResults.of(model, outcome, paths[0].name, metrics, frames, scored, results)
    _publish(found, _case_rows(labels, left_out, scored), output)
    return found


def _refuse_unknown_models(names: list[str | None], model: Description) -> None:
    own = model.targets.get(PRIMARY)
    known = list(own.models) if own else []
    if unknown := [name for name in names if name and name not in known]:
        raise InputError(f"The saved model has no {unknown[0]!r}, only: {', '.join(known)}.")
    if names[0] and names[0] == names[1]:
        raise InputError("The primary model and its baseline must differ.")


def _question(
    model: Description, scored: ScoredCohort, primary: str | None, baseline: str | None
) -> Question:
    """The user's question; or else the study's, as far as this cohort has its models' inputs."""
    planned, usable = None, scored.fitted[PRIMARY]["models"]
    if (own := model.question) and not (primary or baseline) and own.model in usable:
        primary, baseline = own.model, own.baseline if own.baseline in usable else None
        planned = own.planned_tests
    settings = QuestionSettings(model=primary, baseline=baseline, planned_tests=planned)
    question = settle(settings, scored.fitted)
    here = [
        t for t in question.planned_tests if t.subset == "test" and t.threshold in scored.fitted
    ]
    return question.model_copy(update={"planned_tests": here})


def _facts(predictor: Predictor) -> dict[str, Any]:
    model = predictor.model
    own = model.description.targets.get(PRIMARY)
    trained_for = own.model_dump(include={"threshold", "unit"}) if own else {}
    return {"source": model.description.source, "sha256": model.sha256, **trained_for}


def _flow(left_out: pd.Series, set_aside: pd.Series) -> dict[str, Any]:
    """How many cases were listed and compared, and how many were left out for each reason."""
    return {
        "listed": len(left_out),
        "compared": int(left_out.isna().sum()),
        "left_out": left_out.value_counts().sort_index().to_dict(),
        "rows_set_aside": set_aside.value_counts().sort_index().to_dict(),
    }


def _gaps(scored: ScoredCohort, target: Target) -> dict[str, Any]:
    """Who was lost among the examined cases, and what single models skipped or imputed."""
    cases = scored.features.set_index("case_id")
    lost = scored.left_out[cases.index].notna()
    unscored = {name: why.value_counts().sort_index() for name, why in scored.unscored.items()}
    return {
        "high": int(target.is_high(cases)[~lost].sum()),
        "lost_by": losses_by_subgroup(cases.astype({"age": float}), lost, target),
        "unscored": {name: counts.to_dict() for name, counts in unscored.items() if len(counts)},
        "imputed": scored.imputed,
    }


def _case_rows(
    labels: pd.DataFrame, left_out: pd.Series, scored: ScoredCohort | None
) -> list[dict[str, object]]:
    """A row for every listed case: its outcome, and its probabilities or why it is left out."""
    cases = labels.assign(left_out=left_out)
    if scored:
        cases = cases.join(scored.unscored.dropna(axis=1, how="all").add_prefix("unscored_by_"))
        for name, rows in scored.predictions.set_index("case_id").groupby("threshold"):
            prefix = "" if name == PRIMARY else f"{name}_"
            cases[f"{prefix}high"] = rows.high
            for model, saved in scored.fitted[name]["models"].items():
                is_called = rows[model].dropna() >= saved["operating_point"]
                cases[f"{prefix}probability_{model}"] = rows[model]
                cases[f"{prefix}called_high_{model}"] = is_called
    cases = cases.reset_index().astype(object)
    return list(cases.where(cases.notna(), None).to_dict("records"))


def _publish(results: ExternalResults, cases: list[dict[str, object]], output: Path) -> None:
    """Writes the files in place of an earlier run's, and over no others."""

    def put(made: Path, folder: Path) -> None:
        names = [file.name for file in made.iterdir() if file.is_file()]
        # The first name stands for the whole set, so that an earlier run's are all removed.
        replace_files(folder, [REPORT_FILE, *names], REPORT_FILE, partial(copy, made, names))

    def copy(made: Path, names: list[str], staged: Path) -> None:
        for name in names:
            copyfile(made / name, staged / name)

    with claimed(output):
        (made := scratch_folder(output) / "report").mkdir(parents=True, exist_ok=True)
        write_external_report(results, made)
        write_json(made / METRICS_FILE, results.to_json())
        write_sheet(made / CASES_FILE, cases)
        put(made, output)
        for name in ("figures", "tables"):
            with claimed(output / name):
                put(made / name, output / name)
