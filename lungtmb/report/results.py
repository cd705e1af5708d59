"""What the earlier stages left. Asking for something that did not run raises `NotRun`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lungtmb.cohort.settings import EMBEDDINGS
from lungtmb.encoders.study import Recorded
from lungtmb.evaluation.question import Question
from lungtmb.evaluation.tmb import TEST_SUBSETS, headline_merit
from lungtmb.models.embeddings.sources import recorded_encoders
from lungtmb.models.histology.borrowed import Borrowed
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import ImageModel
from lungtmb.models.registry import image_model, image_models
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import NotRun, Stage
from lungtmb.report.wording import NamedTarget
from lungtmb.slides.settings import ClassSettings, class_color
from lungtmb.tables import tcga


@dataclass(frozen=True)
class Results:
    """A study's parameters, metrics and tables."""

    stage: Stage
    params: dict[str, Any]

    @property
    def target(self) -> NamedTarget:
        """What the study predicts."""
        return NamedTarget(column=self.params["tables"].get("target"), encoders=self.encoders)

    @property
    def classes(self) -> ClassSettings:
        """The study's tissue classes."""
        return ClassSettings(**self.params["classes"])

    @property
    def mapped_colors(self) -> dict[str, str]:
        """The colour of each class that the slides' maps can hold."""
        mapped = self.table("map_slides", "cells").columns
        return {name: class_color(i) for i, name in enumerate(self.classes.names) if name in mapped}

    @property
    def encoders(self) -> tuple[str, ...]:
        """The names of the study's encoders, of which `inputs.embeddings` is the first."""
        first = [EMBEDDINGS] if self.params["inputs"].get("embeddings") else []
        return *first, *self.params.get("encoders", {})

    @property
    def trained_encoders(self) -> dict[str, Recorded]:
        """What is known of each encoder whose model was trained."""
        return recorded_encoders(self.stage, map(image_model, self.encoders))

    @property
    def has_tcga_cases(self) -> bool:
        """Whether any case or slide has a TCGA barcode."""
        names = [*self.table("split", "cases").case_id]
        for table in ("slides", "embeddings"):
            names += [Path(path).name for path in self.table("split", table).path]
        return any(map(tcga.case_of, names))

    @property
    def image_models(self) -> dict[str, type[ImageModel]]:
        """The study's image models by their names, whether or not they ran."""
        models = image_models(self.encoders)
        return {n: m for n, m in models.items() if n != EMBEDDINGS or n in self.encoders}

    @property
    def borrowed(self) -> Borrowed | None:
        """Where LungCNN-Histo came from, if it is another study's."""
        if self.stage.why_not_run(LungCnnHisto.trained_in):
            return None
        return Borrowed.recorded_in(self.stage.output_of(LungCnnHisto.trained_in))

    @property
    def borrows_unchanged(self) -> bool:
        """Whether LungCNN-Histo learnt nothing from this study."""
        return bool(self.borrowed and not self.borrowed.trained_further)

    def cut_off(self, threshold: str) -> str:
        """The `primary` or `secondary` threshold in words."""
        value, unit = self.fitted(threshold)["threshold"], self.params["tables"]["unit"]
        return self.target.outcome(value, unit)

    def definition(self, threshold: str) -> str:
        """What a positive case is, as a sentence for a figure that must stand alone."""
        subject = "Outcome" if self.target.column else self.target.high
        return f"{subject}: {self.cut_off(threshold)}."

    def fitted(self, threshold: str) -> dict[str, Any]:
        """What stage two's `models.json` holds at the `primary` or `secondary` threshold."""
        return dict(read_json(self.stage.output_of("stage_two") / "models.json")[threshold])

    def metrics(self, name: str) -> dict[str, Any]:
        """The content of `metrics/<name>.json`, without its `source`."""
        content: dict[str, Any] = read_json(Path("metrics") / f"{name}.json")
        if "not_run" in content:
            raise NotRun(content["not_run"])
        del content["source"]
        return content

    def table(self, stage: str, name: str) -> pd.DataFrame:
        """The table `<name>.csv` in a stage's output."""
        path = self.stage.output_of(stage) / f"{name}.csv"
        if not path.exists():
            raise NotRun("the study has no data for this")
        return read_frame(path)

    def at(self, threshold: str) -> "TmbResults":
        """Stage two's results at the `primary` or `secondary` threshold."""
        metrics, fitted = self.metrics("tmb"), self.fitted(threshold)
        if not fitted["models"]:
            raise NotRun("; ".join(dict.fromkeys(fitted["not_run"].values())))
        nested = metrics.get("nested", {}).get(threshold)
        models, not_run = fitted["models"], fitted["not_run"]
        question = Question(**metrics["question"])
        return TmbResults(self, threshold, metrics[threshold], models, not_run, nested, question)


@dataclass(frozen=True)
class TmbResults:
    """Stage two at one threshold, with at least one fitted model."""

    study: Results
    threshold: str
    metrics: dict[str, Any]
    models: dict[str, Any]
    not_run: dict[str, str]
    nested: dict[str, Any] | None  # if cross-validation is switched on
    question: Question

    @property
    def target(self) -> NamedTarget:
        """What the models predict."""
        return self.study.target

    @property
    def lead(self) -> str:
        """The model that gets the tables of a single model: the primary one, if it was fitted."""
        return self.featured[0]

    @property
    def featured(self) -> list[str]:
        """The lead model and, if it was fitted, the baseline."""
        return self.question.featured(self.models)

    @property
    def definition(self) -> str:
        """What a positive case is at this threshold."""
        return self.study.definition(self.threshold)

    @property
    def headline(self) -> str | None:
        """The model that `predict` uses for a case with every input. None if none beats chance."""
        results = {model: self.metrics[model]["development"] for model in self.models}
        merits = {
            m: headline_merit(r["auc"]["value"], r["ranking_auc"]) for m, r in results.items()
        }
        best = max(merits, key=merits.__getitem__)
        return best if merits[best][0] else None

    @property
    def inputs(self) -> set[str]:
        """The columns that any of the models uses."""
        return {name for saved in self.models.values() for name in saved["regression"]["inputs"]}

    @property
    def subsets(self) -> list[str]:
        """The subsets that hold a case. With one site, say, there are no unseen sites."""
        return [subset for subset, cases in self.metrics["cases"].items() if cases["compared"]]

    def held_out(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows of the held-out subsets."""
        if "test" not in self.subsets:
            raise NotRun(f"{self.target.label('test')} has no scored case")
        return rows[rows.subset.isin(TEST_SUBSETS)]

    def table(self, name: str, stage: str = "analyze_tmb") -> pd.DataFrame:
        """The rows of a stage's table for this threshold, and for subsets that hold a case."""
        rows = self.study.table(stage, name)
        rows = rows[rows.threshold == self.threshold]
        if "subset" in rows:
            rows = rows[rows.subset.isin(self.subsets)]
        if rows.empty:
            raise NotRun("the study has no data for this")
        return rows
