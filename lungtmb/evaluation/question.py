"""What a study asks: its primary model, that model's baseline, and the tests planned beforehand.

Whatever `params.yaml` leaves open is settled by which models were fitted, never by their results.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, Literal, Self

from pydantic import model_validator

from lungtmb.errors import InputError
from lungtmb.settings import Name, Settings
from lungtmb.tmb.blocks import CLINICAL_BLOCK, Feature, Kind, encoder_scores
from lungtmb.tmb.settings import SELECTED_MODEL

CLINICAL_MODEL = "clinical"
PAPER_MODELS = ["lungcnn_tmb", "ws_tmb"]  # its primary model, and the one that it set beside that
# Its further pairs, with the sides of each test. Of the first, neither is expected to win.
PAPER_PAIRS = {("ws_tmb", "lungcnn_tmb"): 2, ("hybrid", "lungcnn_tmb"): 1, ("hybrid", "ws_tmb"): 1}
EXPLORATORY = "exploratory"

Sides = Literal[1, 2]  # 1 asks whether the model is better, and 2 whether it differs
Models = Mapping[str, Any]  # as `models.json` holds them at one threshold


class PlannedTest(Settings):
    """A test of a model's AUC that is fixed beforehand. Without a baseline it is against chance."""

    model: Name
    baseline: Name | None = None
    subset: Literal["test", "unseen_sites"] = "test"
    threshold: Literal["primary", "secondary"] = "primary"
    sides: Sides = 1

    @model_validator(mode="after")
    def _is_a_test(self) -> Self:
        if self.model == self.baseline:
            raise ValueError("the model and its baseline must differ")
        if self.sides == 2 and not self.baseline:
            raise ValueError("a test against chance is one-sided; name a baseline, or set sides: 1")
        return self

    @property
    def key(self) -> tuple[str, str, str | None, str]:
        """Its threshold, model, baseline and subset."""
        return self.threshold, self.model, self.baseline, self.subset


class QuestionSettings(Settings):
    """`question` in `params.yaml`, where None leaves a choice to `settle`."""

    model: Name | None = None
    baseline: Name | None = None
    planned_tests: list[PlannedTest] | None = None

    @model_validator(mode="after")
    def _compares_two_models(self) -> Self:
        if self.model and self.model == self.baseline:
            raise ValueError("the model and its baseline must differ")
        return self

    @property
    def named_models(self) -> list[str]:
        """Every model that it names."""
        planned = [
            name for test in self.planned_tests or [] for name in (test.model, test.baseline)
        ]
        return [name for name in [self.model, self.baseline, *planned] if name]


class Question(Settings):
    """A study's question with nothing left open, as `metrics/tmb.json` records it."""

    model: Name
    baseline: Name | None  # None is chance
    planned_tests: list[PlannedTest]

    @property
    def primary_test(self) -> PlannedTest:
        """The one-sided test of the model over its baseline, on all test cases."""
        return PlannedTest(model=self.model, baseline=self.baseline)

    @property
    def reference(self) -> str:
        """The model with which every other is paired."""
        return self.baseline or CLINICAL_MODEL

    def featured(self, models: Models) -> list[str]:
        """The models that single figures show: the primary one and its baseline.

        At a threshold where the primary one was not fitted, the nearest takes its place there.
        """
        lead = next(n for n in [self.model, *nearest_first(models), *models] if n in models)
        return [name for name in dict.fromkeys([lead, self.baseline]) if name and name in models]

    def role(self, threshold: str, model: str, baseline: str | None, subset: str) -> str:
        """Whether a test is `primary`, `prespecified` or `exploratory`."""
        key = threshold, model, baseline, subset
        if key == self.primary_test.key:
            return "primary"
        return "prespecified" if key in [test.key for test in self.planned_tests] else EXPLORATORY

    def sides(self, threshold: str, model: str, baseline: str, subset: str) -> int:
        """The sides of a paired test: as planned, or else as for that pair elsewhere."""
        tests = [self.primary_test, *self.planned_tests]
        same = [test for test in tests if test.key == (threshold, model, baseline, subset)]
        alike = [test for test in tests if (test.model, test.baseline) == (model, baseline)]
        usual = PAPER_PAIRS.get((model, baseline), 1 if baseline == self.reference else 2)
        return next((test.sides for test in same + alike), usual)

    def pairs(self, models: Models) -> list[tuple[str, str]]:
        """Each model and baseline to compare, among those that were fitted."""
        pairs = [(model, self.reference) for model in models if model != self.reference]
        pairs += [(test.model, test.baseline) for test in self.planned_tests if test.baseline]
        pairs += [
            pair for pair in [*PAPER_PAIRS, *encoder_pairs(models)] if pair[::-1] not in pairs
        ]
        return [pair for pair in dict.fromkeys(pairs) if set(pair) <= set(models)]


def settle(settings: QuestionSettings, fitted: Mapping[str, Any]) -> Question:
    """The question of a study whose `models.json` is `fitted`.

    A model that the settings name stays, even if it was not fitted: its test is then not run.
    """
    models = fitted["primary"]["models"]
    nearest = nearest_first(models)
    model = settings.model or next(n for n in nearest + PAPER_MODELS if n != settings.baseline)
    clinical = [name for name in nearest if _blocks(models[name]) == {CLINICAL_BLOCK}]
    usual = CLINICAL_MODEL if CLINICAL_MODEL in models else next(iter(clinical), None)
    baseline = settings.baseline or (None if usual == model else usual)
    planned = settings.planned_tests
    if planned is None:
        planned = [PlannedTest(model=model, baseline=baseline, subset="unseen_sites")]
        rivals = [name for name in nearest if _is_like_the_papers(name, models[name])][:2]
        if len(rivals) == 2 and set(rivals) != {model, baseline}:
            planned.append(PlannedTest(model=rivals[1], baseline=rivals[0], sides=2))
    return Question(model=model, baseline=baseline, planned_tests=planned)


def encoders_alone(models: Models) -> list[str]:
    """The encoders that have a regression without clinical values, which bears their name."""
    return encoder_scores(n for n, saved in models.items() if saved["regression"]["inputs"] == [n])


def encoder_pairs(models: Models) -> list[tuple[str, str]]:
    """Every pair of `encoders_alone`. The later is first."""
    return [pair[::-1] for pair in combinations(encoders_alone(models), 2)]


def refuse_conflicting_sides(question: Question) -> None:
    """Raises `InputError` if one test is asked for with one side and with two, as it has one p."""
    sides: dict[object, int] = {}
    for test in [question.primary_test, *question.planned_tests]:
        if sides.setdefault(test.key, test.sides) != test.sides:
            raise InputError(
                f"question.planned_tests: {test.model} against {test.baseline} cannot be both "
                "one-sided and two-sided on the same cases. The primary test is one-sided"
            )


def nearest_first(models: Models) -> list[str]:
    """The models' names, from the most like the paper's primary model to the least.

    `selected` is left out, because results chose its inputs.
    """

    def distance(name: str) -> tuple[object, ...]:
        blocks = _blocks(models[name])
        return (
            *(name != theirs for theirs in PAPER_MODELS),
            blocks == {CLINICAL_BLOCK},
            CLINICAL_BLOCK not in blocks,
            not _image_blocks(models[name]),
            len(blocks),
        )

    return sorted((name for name in models if name != SELECTED_MODEL), key=distance)


def _blocks(saved: Mapping[str, Any]) -> set[str]:
    return {Feature.of(name).block for name in saved["regression"]["inputs"]}


def _image_blocks(saved: Mapping[str, Any]) -> set[str]:
    features = map(Feature.of, saved["regression"]["inputs"])
    return {each.block for each in features if each.is_from_maps or each.kind is Kind.SCORE}


def _is_like_the_papers(name: str, saved: Mapping[str, Any]) -> bool:
    """Whether a model joins the clinical values to one image model's findings, and no more."""
    images = _image_blocks(saved)
    return name in PAPER_MODELS or (
        len(images) == 1 and _blocks(saved) - images == {CLINICAL_BLOCK}
    )
