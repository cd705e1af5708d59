"""An external validation's results, which the report reads as it would a study's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from lungtmb.encoders.study import Recorded
from lungtmb.external.labels import Outcome
from lungtmb.external.patterns import SOURCE
from lungtmb.external.scores import ScoredCohort
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.pipeline.stage import NotRun, Stage
from lungtmb.prediction.description import Description
from lungtmb.prediction.result import Prediction
from lungtmb.report.results import Results
from lungtmb.report.wording import NamedTarget, counted
from lungtmb.tables import tcga


class ExternalTarget(NamedTarget):
    """What a model predicts, where the test set is the external cohort."""

    def label(self, name: str) -> str:
        return "External cohort" if name == "test" else super().label(name)

    def test_cases(self, count: int) -> str:
        return counted(count, "case")  # a saved model cannot tell whether they were held out


class _NoPipeline(Stage):
    """Stands for a study's stages, of which a validation has at most stage two's models."""

    def __init__(self, source: str, has_models: bool) -> None:
        self.source, self._has_models = source, has_models

    def why_not_run(self, stage: str) -> str | None:
        return None if stage == "stage_two" and self._has_models else "there is no study"


@dataclass(frozen=True)
class ExternalResults(Results):
    """What a saved model achieved on a labelled cohort, held in memory."""

    model: Description
    outcome: Outcome
    measured: dict[str, Any]  # as a study's metrics files, by name
    frames: dict[str, pd.DataFrame]  # as a study's tables, by name
    applied: dict[str, Any]  # as stage two's `models.json`
    failures: list[str]  # a message for each case whose files could not be used

    @classmethod
    def of(
        cls,
        model: Description,
        outcome: Outcome,
        cohort: str,
        measured: dict[str, Any],
        frames: dict[str, pd.DataFrame],
        scored: ScoredCohort | None,
        predictions: Sequence[Prediction],
    ) -> Self:
        """The results, with the few parameters that a study's report would look up."""
        params = {
            "inputs": {},
            "statistics": measured["statistics"],
            "tables": outcome.tables.model_dump(),
            "classes": model.class_settings.model_dump(),
        }
        is_synthetic = model.synthetic or any(each.marking for each in predictions)
        failures = [f"Case {p.case_id}: {p.reason}" for p in predictions if p.status == "failed"]
        applied = scored.fitted if scored else {}
        stage = _NoPipeline(SYNTHETIC if is_synthetic else cohort, bool(applied))
        return cls(stage, params, model, outcome, measured, frames, applied, failures)

    @property
    def source(self) -> str:
        """The name of the cohort's table, or `synthetic` if the model or a slide is that."""
        return self.stage.source

    @property
    def target(self) -> NamedTarget:
        return ExternalTarget(column=self.model.target, encoders=tuple(self.model.encoders))

    @property
    def trained_encoders(self) -> dict[str, Recorded]:
        return self.model.all_encoders

    @property
    def has_tcga_cases(self) -> bool:
        return "cases" in self.frames and any(map(tcga.case_of, self.frames["cases"].case_id))

    @property
    def measured_nothing(self) -> bool:
        """Whether no case was compared and no annotation was used."""
        return not self.measured["cohort"]["compared"] and "histology" not in self.measured

    def fitted(self, threshold: str) -> dict[str, Any]:
        self.metrics("tmb")
        return dict(self.applied[threshold])

    def metrics(self, name: str) -> dict[str, Any]:
        content: dict[str, Any] = self.measured.get(name, {"not_run": "no data were given for it"})
        if "not_run" in content:
            raise NotRun(content["not_run"])
        return content

    def table(self, stage: str, name: str) -> pd.DataFrame:
        if name not in self.frames:
            raise NotRun("the cohort has no data for this")
        return self.frames[name].fillna(float("nan")).infer_objects()  # as read from a CSV file

    def to_json(self) -> dict[str, Any]:
        """The content of `metrics.json`: a study's metrics of its test set, without that level."""
        measured, named = dict(self.measured), {"target": self.model.target}
        tmb = dict(measured.pop("tmb"))
        for name, target in self.outcome.targets.items() if self.applied else []:
            cut = {"threshold": target.threshold, "unit": self.outcome.tables.unit}
            tmb[name] = ({} if target.column else cut) | _of_test_set(tmb[name])
        if "histology" in measured:
            measured["histology"] = measured["histology"][SOURCE]
        return {"source": self.source, **(named if self.model.target else {}), **tmb, **measured}


def _of_test_set(metrics: dict[str, Any]) -> dict[str, Any]:
    paired = {pair: tests["test"] for pair, tests in metrics["paired_tests"].items()}
    own = {name: each.get("test", each) for name, each in metrics.items()}  # or why it was not run
    return own | {"paired_tests": paired}
