"""Image models that learn from one label a case, and give a case one score.

A study trains one member without each of its folds, and a final member on all development cases.
A development case is scored by the member that never saw it, and any other case by the final one.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, combinations_with_replacement
from math import isfinite, nan
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from lungtmb.cohort.folds import MIN_CASES_PER_CLASS
from lungtmb.cohort.settings import EMBEDDINGS
from lungtmb.errors import LungtmbError, each_or_all_faults
from lungtmb.learning.pooling import Outputs
from lungtmb.models.interface import Architecture, CaseImages, Findings, ImageModel, MapSetup
from lungtmb.models.telling_tiles import TELLING_COLUMNS, TELLING_FILE, telling_tiles
from lungtmb.pipeline.files import array_digest, read_json, write_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.locations import output_folder
from lungtmb.pipeline.parallel import map_inference, map_training
from lungtmb.pipeline.stage import STATUS_FILE, NotRun, Stage
from lungtmb.pipeline.store import cached
from lungtmb.slides.settings import TileSettings

ADDED_STAGE = "added_models"
LOGITS_FILE = "logits.json"

Slides = Sequence[Any]  # of one case: each a `TiledSlide` or `Embeddings`, as the model `reads`


@dataclass(frozen=True)
class LabelledCase:
    """A case to learn from."""

    slides: Slides
    label: bool  # TMB-high, or positive for another target
    fold: int


TrainingSets = Sequence[Sequence[LabelledCase]]
Trainer = Callable[[Sequence[LabelledCase], Any, Path], None]  # from cases and settings to a file


class FoldArchitecture(Architecture):
    """The architecture of a model with a member for each fold.

    Without a final member, stage two averages the probabilities that the folds give.
    """

    final: bool = False  # whether a last member was trained on all the folds


class AddedArchitecture(FoldArchitecture):
    """The architecture of an added model that defines none of its own."""

    settings: dict[str, Any]  # its section of params.yaml, as it was trained


class WeaklySupervised(ImageModel):
    """An image model whose score is the block of stage two that bears its name.

    A new one needs a `name`, `title`, `summary`, `train_member` and `logits`. See
    docs/adding-a-model.md.
    """

    # A function outside the class, so that only an edit to what it runs trains the model again.
    train_member: ClassVar[Trainer]
    member = "fold"
    architecture_type: ClassVar[type[Architecture]] = AddedArchitecture
    # Whether a study fits it alone and with clinical values, even if params.yaml does not say so.
    adds_regressions: ClassVar[bool] = True
    # Whether it may learn from a slide's overview picture, or from where its embedded tiles lie.
    sees_layout: ClassVar[bool] = True
    encoder: ClassVar[str] = EMBEDDINGS  # whose embeddings it reads, if it reads any
    # From a slide to its `Outputs`, if the model pools tiles. The gallery then shows some of them.
    tile_outputs: Callable[[Any], Outputs]

    def __init_subclass__(cls) -> None:
        if name := vars(cls).get("name"):
            folder = f"{ADDED_STAGE}/{name}"
            usual = {"trained_in": folder, "findings_in": folder, "blocks": (name,)}
            for key, value in (usual | {"settings_key": f"{ADDED_STAGE}.{name}"}).items():
                setattr(cls, key, vars(cls).get(key, value))

    def __init__(self, members: Sequence[Path], architecture: Any) -> None:
        """Extend this to read the members' files once, and not for each case."""
        self.members, self.architecture = members, architecture

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.members, self.architecture)  # a Dask worker loads it anew

    @abstractmethod
    def logits(self, slides: Slides) -> list[float]:
        """A case's score from each member, or none at all if it has too little tissue.

        The members' scales must be alike, as log odds are.
        """

    @classmethod
    def train_members(cls, sets: TrainingSets, settings: Any) -> list[Path]:
        """For each set of cases, the file of a member that learnt from it."""
        return cls.train_each(sets, settings, cls.train_member)

    @classmethod
    def train_each(
        cls,
        sets: TrainingSets,
        settings: Any,
        train: Trainer,
        environment: Callable[[], object] = tuple,
        at_once: int = 1,
    ) -> list[Path]:
        """Calls `train(cases, settings, file)` for each set whose member the work store lacks.

        `environment` gives whatever else shapes the result, on the machine that trains.
        `at_once` members train side by side there.
        """
        name = f"network{cls.member_suffix}"
        task = partial(
            _stored_member, cls.store_kind(), name, train, settings, environment, cls.sees_layout
        )
        return map_training(task, sets, cls.title, at_once)

    @classmethod
    def store_kind(cls) -> str:
        """The folder of the work store that holds its members."""
        return cls.name

    @classmethod
    def describe(cls, members: int, settings: Any, case: LabelledCase) -> Architecture:
        """The architecture of members that were trained on cases like this one."""
        return AddedArchitecture(members=members, final=True, settings=settings.model_dump())

    @classmethod
    def can_learn_from(cls, slides: Slides, settings: Any) -> bool:
        """Whether a case may be trained on."""
        return cls._is_readable(slides)

    @classmethod
    def train(cls, stage: Stage, folder: Path) -> None:
        rows, settings = cls.slide_rows(stage, "ws_train.csv"), cls.settings(stage)
        if rows.empty:
            raise NotRun("no development case has a label")
        cases = cls.labelled_cases(stage, rows, settings).values()
        sets = training_sets(cases, stage.settings("split.weak_folds", int))
        if reason := why_untrainable(sets):
            raise NotRun(reason)
        members = cls.train_members(sets, settings)
        cls.save(members, cls.describe(len(sets), settings, sets[0][0]), folder)

    @classmethod
    def trained_on(cls, sets: TrainingSets, settings: Any) -> Self:
        """A model with one member for each set of cases."""
        return cls(cls.train_members(sets, settings), cls.describe(len(sets), settings, sets[0][0]))

    @classmethod
    def load(cls, folder: Path, setup: MapSetup | None = None) -> Self:
        architecture = cls.read_architecture(folder)
        members = [folder / name for name in cls.files(architecture, set())]
        if setup and setup.quick and architecture.final:  # the folds' members give only a range
            return cls(members[-1:], architecture.model_copy(update={"members": 1}))
        return cls(members, architecture)

    @classmethod
    def images_in(cls, case: CaseImages) -> Slides:
        return case.slides if cls.reads == "slides" else case.embeddings.get(cls.encoder, ())

    def examine(self, case: CaseImages) -> Findings:
        logits = self._checked_logits(self.images_in(case))
        lacks_final = logits and not self.architecture.final
        return Findings(logits={self.name: [*logits, nan] if lacks_final else logits})

    def record_findings(self, stage: Stage, folder: Path) -> None:
        """Scores every case of a study, and writes that and any telling tiles into `folder`."""

        def score(rows: pd.DataFrame) -> tuple[list[float], list[Any]]:
            slides = self.slides_of(stage, rows)
            self.draw(rows, slides, folder)
            if not (logits := self._checked_logits(slides)) or not hasattr(self, "tile_outputs"):
                return logits, []
            return logits, list(telling_tiles(list(rows.slide_id), slides, self.tile_outputs))

        cases = dict(list(self.slide_rows(stage, "slides.csv").groupby("case_id")))
        found = map_inference(score, list(cases.values()), f"{self.title}, scores")
        logits, tiles = zip(*found, strict=True)
        write_json(folder / LOGITS_FILE, dict(zip(cases, logits, strict=True)))
        write_frame(folder / TELLING_FILE, pd.DataFrame(chain(*tiles), columns=TELLING_COLUMNS))

    def draw(self, rows: pd.DataFrame, slides: Slides, folder: Path) -> None:
        """Writes any pictures of one case of a study into `folder`. By default, none."""

    @classmethod
    def recorded_findings(cls, stage: Stage) -> dict[str, Findings]:
        by_case = read_json(stage.output_of(cls.findings_in) / LOGITS_FILE)
        return {case: Findings(logits={cls.name: logits}) for case, logits in by_case.items()}

    @classmethod
    def slide_rows(cls, stage: Stage, slide_list: str) -> pd.DataFrame:
        """A row for each file that the model reads. `slide_list` is one of the split's."""
        if cls.reads == "slides":
            stage.output_of("tiles")
            return read_frame(stage.output_of("split") / slide_list)
        from lungtmb.models.embeddings.sources import embedding_rows

        return embedding_rows(stage, cls.encoder)

    @classmethod
    def slides_of(cls, stage: Stage, rows: pd.DataFrame) -> Slides:
        """Some `slide_rows`, from the work store."""
        if cls.reads == "slides":
            from lungtmb.slides.tiles import tiled_slides

            return tiled_slides(rows, stage.inputs, stage.settings("tiles", TileSettings))
        from lungtmb.models.embeddings.sources import stored_embeddings

        return stored_embeddings(stage, cls.encoder, rows)

    @classmethod
    def labelled_cases(
        cls, stage: Stage, rows: pd.DataFrame, settings: Any
    ) -> dict[str, LabelledCase]:
        """The cases to learn from, by ID, among `slide_rows` that have `high` and `weak_fold`."""
        cases = {
            case_id: LabelledCase(cls.slides_of(stage, own), bool(high), int(fold))
            for (case_id, high, fold), own in rows.groupby(["case_id", "high", "weak_fold"])
        }
        return {name: c for name, c in cases.items() if cls.can_learn_from(c.slides, settings)}

    @classmethod
    def scores_without_each_fold(
        cls, cases: Mapping[str, LabelledCase], settings: Any
    ) -> pd.DataFrame:
        """For nested cross-validation, a row for each case and a column for each fold.

        In column i, a case of fold j has the score of a member that saw neither fold. For j = i
        that is a test score, and otherwise the out-of-fold score that stage two learns from. One
        member serves both (i, j) and (j, i), so five folds take 15 and not 30. All scores are NaN
        if the cases are too few.
        """
        folds = sorted({case.fold for case in cases.values()})
        scores = pd.DataFrame(index=list(cases), columns=folds, dtype=float)
        pairs = list(combinations_with_replacement(folds, 2))
        sets = [[case for case in cases.values() if case.fold not in pair] for pair in pairs]
        if not sets or why_untrainable(sets):
            return scores
        architecture = cls.describe(1, settings, sets[0][0])
        members = zip(pairs, cls.train_members(sets, settings), strict=True)
        for number, ((first, second), member) in enumerate(members, start=1):
            task = f"{cls.title}, scores from member {number} of {len(pairs)}"
            unseen = {name: case for name, case in cases.items() if case.fold in (first, second)}
            slides = [case.slides for case in unseen.values()]
            logits = map_inference(cls([member], architecture)._checked_logits, slides, task)
            for (name, case), own in zip(unseen.items(), logits, strict=True):
                scores.loc[name, second if case.fold == first else first] = own[0] if own else nan
        return scores

    def _checked_logits(self, slides: Slides) -> list[float]:
        logits = list(map(float, self.logits(slides))) if self._is_readable(slides) else []
        if len(logits) not in (0, len(self.members)) or not all(map(isfinite, logits)):
            raise LungtmbError(
                f"The image model {self.name} scored a case as {logits}. Its `logits` must give "
                f"one finite number for each of its {len(self.members)} members."
            )
        return logits

    @classmethod
    def _is_readable(cls, slides: Slides) -> bool:
        return cls.reads == "embeddings" or (
            any(slide.tissue_patches for slide in slides) and not any(s.unusable for s in slides)
        )


def train_and_score_each(models: Iterable[type[WeaklySupervised]], stage: Stage) -> None:
    """Trains several models in one stage, and scores every case. Each has a status of its own."""

    def train_and_score(model: type[WeaklySupervised]) -> None:
        folder, status = output_folder(model.trained_in), {}
        try:
            model.train(stage, folder)
            model.load(folder).record_findings(stage, folder)
        except NotRun as reason:
            print(f"{model.title} was not run: {reason}.")
            status["not_run"] = str(reason)
        write_json(folder / STATUS_FILE, status)

    each_or_all_faults(train_and_score, models)


def training_sets(cases: Iterable[LabelledCase], folds: int) -> list[list[LabelledCase]]:
    """For each fold the cases of the other folds, and last, for the final member, all cases."""
    cases = list(cases)
    return [*([case for case in cases if case.fold != fold] for fold in range(folds)), cases]


def why_untrainable(sets: TrainingSets) -> str | None:
    """The reason, if some set has too few cases of a class to train on."""
    for cases in sets:
        high = sum(case.label for case in cases)
        if min(high, len(cases) - high) < MIN_CASES_PER_CLASS:
            return (
                f"too few cases with a tile of tissue: a fold would train on {high} high of "
                f"{len(cases)}, and needs {MIN_CASES_PER_CLASS} of each class"
            )
    return None


def _stored_member(
    kind: str,
    file_name: str,
    train: Trainer,
    settings: Any,
    environment: Callable[[], object],
    sees_layout: bool,
    cases: Sequence[LabelledCase],
) -> Path:
    def seen(slide: Any) -> tuple[str, str]:
        layout = getattr(slide, "overview", None) or slide.corners
        return slide.key, array_digest([np.asarray(layout())] if sees_layout else [])

    content = [(list(map(seen, case.slides)), case.label) for case in cases]
    key = content, settings, file_name, environment()
    return cached(kind, key, lambda folder: train(cases, settings, folder / file_name)) / file_name
