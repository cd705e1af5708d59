"""What the JSON files of a saved model hold. Released fields keep their meaning."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import not_
from typing import Annotated, Any, Final, Literal, Self

import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lungtmb.cohort.settings import EMBEDDINGS
from lungtmb.encoders.study import ComputedEncoder, Recorded
from lungtmb.evaluation.question import Question
from lungtmb.evaluation.tmb import headline_merit
from lungtmb.models.histology.borrowed import Borrowed
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.registry import image_model
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.prediction.route import RouteCheck
from lungtmb.report.wording import NamedTarget
from lungtmb.settings import Name, Settings, Share
from lungtmb.slides.color import LAB_COLUMNS, ColorReference
from lungtmb.slides.embeddings.encoder import Encoder
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.tables.fields import Unit
from lungtmb.tables.settings import TargetName
from lungtmb.tmb.blocks import Kind, of_kind
from lungtmb.tmb.model import TmbModel
from lungtmb.tmb.settings import FeatureSettings

FORMAT_VERSION: Final = 2  # the newest. It adds encoders, kinds of embeddings and the quick route
MIN_COLOR_SLIDES = 3


@dataclass(frozen=True)
class RankedModel(TmbModel):
    """A stage-two model, with the development results that decide which gives the headline."""

    development_auc: Share | None  # cross-validated on TMB-Train, so free of the test set
    development_cases: NonNegativeInt | None = None  # behind that AUC; 0.3.0 did not record it
    ranking_auc: float | None = None  # that AUC, allowing for a model's easier or harder cases
    development_high: NonNegativeInt | None = None  # how many of those cases are positive

    @property
    def beats_chance(self) -> bool:
        """Whether its development AUC is above 0.5."""
        return headline_merit(self.development_auc, self.ranking_auc)[0]


class FittedTarget(Settings):
    """Something that is true or false of a case, and the stage-two models that predict it."""

    threshold: PositiveFloat | None  # both None for a binary column
    unit: Unit | None
    models: dict[Name, RankedModel]
    percentile: PositiveFloat | None = None  # of the development cases, if that set the threshold

    def best_first(self) -> list[str]:
        """The models' names, in the order in which they give the headline."""
        merits = {
            name: headline_merit(model.development_auc, model.ranking_auc)
            for name, model in self.models.items()
        }
        return sorted(merits, key=merits.__getitem__, reverse=True)


class Preprocessing(Settings):
    """How the study read and mapped its slides. `cell_px` is the side of a patch."""

    um_per_px: Literal[1]
    cell_px: Literal[8]
    tiles: TileSettings
    block_cells: PositiveInt


class Description(Settings):
    """The content of `model.json`: all that a saved model holds besides its weights."""

    format_version: Literal[1, 2]
    source: str
    networks: list[Name]
    preprocessing: Preprocessing
    classes: list[Name]
    tumor_classes: Annotated[list[Name], Field(min_length=1)]
    class_weights: dict[Name, PositiveFloat]  # of the classes that LungCNN-Histo learnt
    limits: FeatureSettings
    training_color: ColorReference | None
    targets: dict[Name, FittedTarget]
    question: Question | None = None  # that its study asked, so that a validation can ask it too
    target: TargetName | None = None  # the binary column that took the place of TMB
    counted_in_maf: bool = Field(default=False, exclude_if=not_)  # its study's mutations were
    encoder: Encoder | None = None  # of the embeddings that its study had in inputs.embeddings
    encoders: dict[Name, Recorded] = Field(default_factory=dict, exclude_if=not_)  # the named ones
    borrowed: Borrowed | None = None  # if its LungCNN-Histo came from another study
    quick_route: RouteCheck | None = Field(default=None, exclude_if=not_)  # if it passed its check

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (EMBEDDINGS in self.networks) != bool(self.encoder):
            raise ValueError("it needs an encoder if, and only if, it has the model on embeddings")
        if not all(name in self.networks and name != EMBEDDINGS for name in self.encoders):
            raise ValueError("encoders names one that is not among its networks")
        if not {*self.tumor_classes, *self.class_weights} <= set(self.classes):
            raise ValueError("tumor_classes or class_weights names a class that is not in classes")
        if not self.target and not all(t.threshold and t.unit for t in self.targets.values()):
            raise ValueError("a target lacks its threshold or unit")
        if self.quick_route and (self.quick_route.fault or not self.draws_maps):
            raise ValueError("quick_route needs LungCNN-Histo, and a check that passed")
        return self

    def after(self, check: RouteCheck | None) -> Self:
        """The same model, with the quick route if it passed this check."""
        if not check or check.fault:
            return self
        return self.model_copy(update={"format_version": 2, "quick_route": check})

    @property
    def named_target(self) -> NamedTarget:
        """What the model predicts."""
        return NamedTarget(column=self.target, encoders=tuple(self.encoders))

    @property
    def synthetic(self) -> bool:
        """Whether it was trained on synthetic data."""
        return self.source == SYNTHETIC

    @property
    def reads_pixels(self) -> bool:
        """Whether any of its image models reads the slides at 1 µm/px."""
        return any(image_model(name).reads == "slides" for name in self.networks)

    @property
    def all_encoders(self) -> dict[str, Recorded]:
        """Every encoder by the name of its image model, `embeddings` among them."""
        return {**({EMBEDDINGS: self.encoder} if self.encoder else {}), **self.encoders}

    @property
    def imported(self) -> dict[str, Encoder]:
        """The encoders whose files a user must bring."""
        return {n: each for n, each in self.all_encoders.items() if isinstance(each, Encoder)}

    @property
    def computed(self) -> dict[str, ComputedEncoder]:
        """The encoders that lungtmb runs on a case's slides."""
        return {n: each for n, each in self.encoders.items() if isinstance(each, ComputedEncoder)}

    @property
    def draws_maps(self) -> bool:
        """Whether it has LungCNN-Histo."""
        return LungCnnHisto.name in self.networks

    @property
    def class_settings(self) -> ClassSettings:
        """Its classes, in the form that a study's `params.yaml` gives them."""
        return ClassSettings(names=self.classes, tumor=self.tumor_classes, aliases={}, colors={})

    @property
    def declared_features(self) -> list[str]:
        """The inputs, named `<block>.<column>`, that came from the study's own tables."""
        models = [model for target in self.targets.values() for model in target.models.values()]
        inputs = {name for model in models for name in model.regression.inputs}
        return sorted(of_kind(Kind.DECLARED, inputs))

    @property
    def declared_categories(self) -> list[str]:
        """Those of the `declared_features` that have levels in place of numbers."""
        models = [model for target in self.targets.values() for model in target.models.values()]
        return [name for name in self.declared_features if any(name in m.levels for m in models)]


def encoder_fields(recorded: Mapping[str, Recorded]) -> dict[str, Any]:
    """The fields of a `Description` with these encoders, in the oldest format that holds them."""
    named = dict(recorded)
    first = named.pop(EMBEDDINGS, None)
    is_newer = named or (isinstance(first, Encoder) and (first.whole_slide or first.digest))
    return {"format_version": 2 if is_newer else 1, "encoder": first, "encoders": named}


def ranked_targets(
    fitted: dict[str, Any], metrics: dict[str, Any], unit: Unit | None
) -> dict[str, Any]:
    """The fields of each `FittedTarget`, from stage two's `models.json` and its metrics."""
    targets = {}
    for target, each in fitted.items():
        models = {}
        for name, saved in each["models"].items():
            found = metrics[target][name]["development"]
            ranking = {
                "development_auc": found["auc"]["value"],
                "development_cases": found["cases"],
                "development_high": found["high"],
                "ranking_auc": found["ranking_auc"],
            }
            models[name] = saved | ranking
        if models:
            threshold = {key: each[key] for key in ("threshold", "percentile")}
            targets[target] = {**threshold, "unit": unit, "models": models}
    return targets


def training_color(slides: pd.DataFrame) -> ColorReference | None:
    """The usual colour of the training slides, or None if they are too few.

    `slides` has the training cases' rows of the `tiles` stage's table.
    """
    colors = slides[LAB_COLUMNS].dropna()
    return ColorReference.of(colors) if len(colors) >= MIN_COLOR_SLIDES else None
