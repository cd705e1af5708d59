"""A prediction as `prediction.json` and as a row of CSV."""

import csv
from collections.abc import Iterable
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import BaseModel, BeforeValidator, Field

from lungtmb.prediction.description import Description
from lungtmb.prediction.route import Route
from lungtmb.report.quoting import spreadsheet_cell
from lungtmb.report.wording import NamedTarget
from lungtmb.tables.fields import Unit
from lungtmb.tmb.blocks import fraction_column
from lungtmb.tmb.thresholds import PRIMARY

Call = str  # TMB-high or TMB-low; for another target, such as EGFR-positive or EGFR-negative
Fractions = dict[str, float | None]  # None: the model does not know that class
# JSON has no NaN, which is the final score of a model that was saved without a final network.
Known = Annotated[float | None, BeforeValidator(lambda value: None if pd.isna(value) else value)]
Row = dict[str, object]
PLAIN_FIELDS = [
    *("case_id", "status", "marking", "target", "tmb_high_probability", "positive_probability"),
    *("call", "headline_model", "reason"),
    *("predominant_pattern", "tissue_mm2", "tumor_mm2", "color_distance"),
]


class ModelScore(BaseModel):
    """One stage-two model's probability for a case, and how it comes about."""

    probability: float
    call: Call
    operating_point: float
    development_auc: float | None
    development_cases: int | None = None  # behind that AUC, unless the model does not record it
    development_high: int | None = None  # how many of those cases are positive
    # These three add up to the log odds of the probability.
    baseline: float
    contributions: dict[str, float]
    fold_averaging: float
    threshold_adjustment: float = 0  # the part of `baseline` that makes the thresholds agree
    training_averages: dict[str, float | dict[str, float]] = {}  # a mean, or each level's share
    # Had one member of an image model acted alone; None where a replica finds too little tumour.
    replica_probabilities: list[float | None]
    fold_probabilities: list[float]
    imputed: list[str] = []  # the declared features that the case has no value for
    rare_gaps: list[str] = []  # those of them whose gaps the model has hardly seen


class TargetScores(BaseModel):
    """Every model's score at one threshold."""

    threshold: float | None
    unit: Unit | None
    headline_model: str | None
    models: dict[str, ModelScore]  # best first
    missing_inputs: dict[str, list[str]]  # of each model that lacks any
    rare_levels: dict[str, dict[str, str]] = {}  # the case's, which each other model hardly saw


class SlideFacts(BaseModel):
    """What was measured on one slide, and the names of its files for QuPath."""

    name: str
    md5: str
    mpp: float
    synthetic: bool
    tissue_mm2: float
    damaged_mm2: float
    color_distance: float | None
    refusal: str | None
    files: list[str]


class EmbeddingFacts(BaseModel):
    """One slide's embeddings from one encoder, and the names of its attention maps."""

    name: str  # of their file, or of the slide's if they were computed from it
    encoder: str
    md5: str
    tiles: int
    files: list[str]


class Prediction(BaseModel):
    """One case's result, as `prediction.json` holds it."""

    case_id: str
    # The last two occur only in a batch, for a case without a result of its own.
    status: Literal["scored", "no_score", "failed", "pending"]
    marking: str | None = None
    target: str | None = None  # the binary column that took the place of TMB
    tmb_high_probability: float | None = None
    positive_probability: float | None = None  # of that other target
    call: Call | None = None
    headline_model: str | None = None
    reason: str | None = None
    next_step: str | None = None  # what would get the case a score
    notices: list[str] = []
    route: Route | None = None  # None without a map
    predominant_pattern: str | None = None
    fractions: Fractions | None = None
    percent_steps: dict[str, int] | None = None
    replica_fractions: list[Fractions | None] = []
    tissue_mm2: float | None = None
    tumor_mm2: float | None = None
    color_distance: float | None = None
    usual_color_distance: float | None = None
    values: dict[str, int | float | str] = {}
    image_features: dict[str, Known] | None = None  # None if a table or file is refused
    targets: dict[str, TargetScores] = {}
    slides: list[SlideFacts] = []
    embeddings: list[EmbeddingFacts] = []
    # The model's named encoders, and those of them that it runs itself.
    encoders: list[str] = Field(default=[], exclude_if=not_)
    computed_encoders: list[str] = Field(default=[], exclude_if=not_)
    model_source: str
    model_sha256: str

    @property
    def named_target(self) -> NamedTarget:
        """What was predicted."""
        return NamedTarget(column=self.target, encoders=tuple(self.encoders))

    @property
    def headline_score(self) -> ModelScore | None:
        """The headline model's score at the primary threshold, if there is one."""
        name = self.headline_model
        return self.targets[PRIMARY].models[name] if name else None

    @property
    def route_statement(self) -> list[str]:
        """A sentence if the case took the full route. The quick one is among the `notices`."""
        full = "This is the full route's result: every replica mapped every patch."
        return [full] if self.route == "full" else []

    @property
    def absent_fields(self) -> set[str]:
        """The fields that files leave out, so that no script reads the wrong probability."""
        return {"tmb_high_probability"} if self.target else {"target", "positive_probability"}

    def to_json(self) -> dict[str, Any]:
        """The content of `prediction.json`."""
        return self.model_dump(mode="json", exclude=self.absent_fields)


def sheet_row(result: Prediction, model: Description) -> Row:
    """A prediction as one row of CSV, whose columns depend only on the model."""
    fractions, steps = result.fractions or {}, result.percent_steps or {}
    row: Row = {
        name: getattr(result, name) for name in PLAIN_FIELDS if name not in result.absent_fields
    }
    row |= {fraction_column(name): fractions.get(name) for name in model.classes}
    row |= {f"percent_{name}": steps.get(name) for name in model.tumor_classes}
    for name, target in model.targets.items():
        scores = result.targets[name].models if name in result.targets else {}
        prefix = "" if name == PRIMARY else f"{name}_"
        if not model.target:
            row |= {f"{prefix}threshold": target.threshold, f"{prefix}unit": target.unit}
        for each in target.models:
            row[f"{prefix}probability_{each}"] = (
                scores[each].probability if each in scores else None
            )
    return row | {
        "slides": "; ".join(slide.name for slide in result.slides or result.embeddings),
        "notices": " ".join(result.notices),
        "next_step": result.next_step,
        "route": result.route,
    }


def write_sheet(path: Path, rows: Iterable[Row]) -> None:
    """Writes rows as CSV in which a spreadsheet finds no formula."""
    rows = [{name: spreadsheet_cell(value) for name, value in row.items()} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(rows)
