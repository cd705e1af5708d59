"""Compares the stage-two models of two revisions, case by case."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import pandas as pd

from lungtmb.comparison.histology import require_probe_spread
from lungtmb.comparison.result import (
    NOISE_NOT_SAVED,
    Findings,
    Note,
    UnmeasuredError,
    measure,
    sameness,
)
from lungtmb.comparison.revision import Revision
from lungtmb.evaluation.question import Models, encoders_alone
from lungtmb.evaluation.tmb import compared_cases, core_models
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import ImageModel
from lungtmb.stats.differences import PairedAucs, Variance, variance_among_members
from lungtmb.stats.resampling import Statistic
from lungtmb.stats.roc import auc_over_cases
from lungtmb.tmb.blocks import Feature, Kind, fold_columns
from lungtmb.tmb.levels import has_inputs
from lungtmb.tmb.regression import Design, Regression
from lungtmb.tmb.selection import CrossValidation
from lungtmb.tmb.settings import SELECTED_MODEL, WITH_CLINICAL
from lungtmb.tmb.thresholds import PRIMARY

SECONDARY = "thresholds.secondary"
TMB_SECTION = "TMB models"


class _Predictions:
    """One revision's stage-two models and their predictions, at the primary threshold."""

    def __init__(self, revision: Revision, test: bool) -> None:
        self.revision, self._test = revision, test
        fitted = revision.json("stage_two", "models.json")[PRIMARY]
        self.models, self.target = fitted["models"], fitted["column"]  # None is TMB
        rows = revision.frame("stage_two", "predictions.csv")
        self.cases = rows[rows.threshold == PRIMARY].set_index("case_id")
        # The cases of metrics/tmb.json, so that the AUCs here are the ones there.
        subset = "test" if test else "development"
        self.scored = compared_cases(self.cases, core_models(self.models), subset)

    def inputs_from(self, image_model: type[ImageModel], model: str) -> list[str]:
        """Those inputs of a stage-two model that come from an image model."""
        features = {name: Feature.of(name) for name in self._inputs(model)}
        # A user's own table may bear the name of a block that is switched off.
        own = [name for name, feature in features.items() if feature.kind is not Kind.DECLARED]
        return [name for name in own if features[name].block in image_model.blocks]

    def folds(self, cases: pd.Index) -> pd.Series:
        return self._features.weak_fold[cases]

    def by_member(self, image_model: type[ImageModel], model: str) -> list[pd.Series]:
        """The model's predictions, had the image model been only one of its replicas or folds."""
        columns = self.inputs_from(image_model, model)
        read = self._replicas if image_model.member == "replica" else self._fold_models
        members = read(columns)
        if len(members) < 2:
            too_few = f"training noise needs two {image_model.member}s"
            raise UnmeasuredError(too_few if members else NOISE_NOT_SAVED)
        return [self._refit(model, member.combine_first(self._features)) for member in members]

    def _inputs(self, model: str) -> list[str]:
        # In cross-validation, `selected` picks afresh from the inputs of all the models.
        picks = model == SELECTED_MODEL and not self._test
        saved = self.models.values() if picks else [self.models[model]]
        return [*dict.fromkeys(name for each in saved for name in each["regression"]["inputs"])]

    @cached_property
    def _features(self) -> pd.DataFrame:
        cases = self.revision.frame("features", "cases.csv").set_index("case_id")
        # A revision from 0.3.0 has no final members, and scored held-out cases with the folds'.
        return cases.fillna({s: cases[own].mean(axis=1) for s, own in fold_columns(cases).items()})

    def _replicas(self, columns: list[str]) -> list[pd.DataFrame]:
        replicas = self.revision.frame("features", "replicas.csv").set_index("case_id")
        if not set(columns) <= set(replicas):  # spatial features are not saved by replica
            return []
        return [rows[columns] for _, rows in replicas.groupby("replica")]

    def _fold_models(self, columns: list[str]) -> list[pd.DataFrame]:
        held_out = self._features.loc[self.scored.index]
        by_fold = [held_out[fold_columns(held_out).get(column, [])] for column in columns]
        return [
            pd.concat([each.iloc[:, fold] for each in by_fold], axis=1, keys=columns)
            for fold in range(min(each.shape[1] for each in by_fold))
        ]

    def _refit(self, model: str, features: pd.DataFrame) -> pd.Series:
        inputs = self._inputs(model)
        inverse_penalty = self.models[model]["regression"]["inverse_penalty"]
        # The cases that this revision's model learnt from, whatever its rule for gaps and levels.
        training = features.loc[self.cases.index[self.cases.tmb_train & self.cases[model].notna()]]
        training = training[has_inputs(training, inputs)]
        design, labels = Design.of(training, inputs), self.cases.high[training.index].to_numpy()
        if not self._test:
            folds = training.stage_two_fold.to_numpy()
            validation = CrossValidation(design, labels, folds, inverse_penalty)
            return pd.Series(validation.probabilities(), training.index)
        tested = features.loc[self.scored.index]
        tested = tested[has_inputs(tested, inputs)]
        regression = Regression.fit(design, labels, inverse_penalty)
        return pd.Series(regression.logits(Design.of(tested, inputs)), tested.index)


def compare_models(
    a: Revision, b: Revision, retrained: Sequence[type[ImageModel]], test: bool
) -> Findings:
    """The AUC of each stage-two model that both revisions have, on the cases that they share.

    `retrained` has the image models whose training noise the intervals must allow for.
    """
    if lacking := [each.side for each in (a, b) if "models.json" not in each.files("stage_two")]:
        return Findings(notes=[Note(f"No stage-two model was fitted in {' or '.join(lacking)}.")])
    before, after = sides = _Predictions(a, test), _Predictions(b, test)
    if before.target != after.target:
        targets = [side.target or "TMB" for side in sides]
        return Findings(warnings=[Note("Not compared, as the targets differ:", targets)])
    section = f"Models of {before.target}" if before.target else TMB_SECTION
    shared = before.scored.index.intersection(after.scored.index)
    # A case with two labels would set the two sides different tasks.
    kept = shared[before.scored.high[shared] == after.scored.high[shared]]
    found = Findings(warnings=[*_case_warnings(before, after, shared, kept)])
    if not before.target and a.parameters.get(SECONDARY) != b.parameters.get(SECONDARY):
        text = "Only the primary threshold is compared, so this does not judge the change to"
        found.notes.append(Note(text, [SECONDARY]))
    pairs = paired_models(before.models, after.models)
    for side, paired in ((before, pairs.keys()), (after, pairs.values())):
        if unpaired := [model for model in side.models if model not in paired]:
            text = f"Not compared, as only {side.revision.side} has them:"
            found.notes.append(Note(text, unpaired))
    for pair in pairs.items():
        model, models = " to ".join(dict.fromkeys(pair)), dict(zip(sides, pair, strict=True))
        columns = [side.scored[name][kept] for side, name in models.items()]
        scores = pd.concat(columns, axis=1, keys=["a", "b"])
        if gaps := int(scores.isna().sum(axis=1).eq(1).sum()):
            text = f"Cases differ: {gaps} are left out, having a score in only one revision from"
            found.warnings.append(Note(text, [model]))
        scores = scores.dropna()
        high = before.scored.high[scores.index]
        aucs = PairedAucs(_auc(high, scores.a), _auc(high, scores.b))
        same = sameness(scores.a.to_numpy(), scores.b.to_numpy())
        noise = partial(_training_noise, models, high, aucs, retrained, test)
        found.measured.append(measure(section, model, aucs, same, noise))
    return found


def paired_models(before: Models, after: Models) -> dict[str, str]:
    """For each model of A that can be compared, its counterpart in B: that of the same name.

    If one encoder gave way to one other, their regressions are also counterparts.
    """
    pairs = {name: name for name in before if name in after}
    old, new = ([n for n in encoders_alone(side) if n not in pairs] for side in (before, after))
    for end in ("", WITH_CLINICAL) if len(old) == len(new) == 1 else ():
        if old[0] + end in before.keys() - after and new[0] + end in after.keys() - before:
            pairs[old[0] + end] = new[0] + end
    return pairs


def _case_warnings(
    before: _Predictions, after: _Predictions, shared: pd.Index, kept: pd.Index
) -> Iterator[Note]:
    only_a, only_b = (len(side.scored) - len(shared) for side in (before, after))
    if only_a or only_b:
        yield Note(
            f"Cases differ: {len(shared)} are shared, {only_a} only in A and {only_b} only in B. "
            "Only shared cases are compared."
        )
    both = before.cases.index.intersection(after.cases.index)
    if moved := int((before.cases.tmb_test[both] != after.cases.tmb_test[both]).sum()):
        yield Note(f"Cases moved between development and held-out: {moved}. They are left out.")
    if relabelled := len(shared) - len(kept):
        yield Note(
            f"Labels differ for {relabelled} of {len(shared)} shared cases. They are left out."
        )
    learnt = [side.cases.high[side.cases.tmb_train].to_dict() for side in (before, after)]
    if learnt[0] != learnt[1]:
        yield Note(
            "The models learnt from different cases or labels. No interval allows for the luck "
            "of that draw."
        )


def _training_noise(
    models: Mapping[_Predictions, str],
    high: pd.Series,
    aucs: PairedAucs,
    retrained: Sequence[type[ImageModel]],
    test: bool,
) -> list[Variance]:
    variances: list[Variance] = []
    partitions: dict[tuple[int, ...], pd.Series] = {}  # one if the sides share their folds
    for image_model in retrained:
        users = [side for side, model in models.items() if side.inputs_from(image_model, model)]
        if image_model is LungCnnHisto:
            users = [side for side in users if side.revision.trains_histology]
        if image_model.member == "fold" and not test:
            # Only one fold model may score a development case; the others trained on it.
            partitions |= {tuple(folds := side.folds(high.index)): folds for side in users}
        else:
            members = [side.by_member(image_model, models[side]) for side in users]
            if users and image_model is LungCnnHisto:
                require_probe_spread(*(side.revision for side in models))
            variances += variance_among_members(
                *([_auc(high, scores).value() for scores in each] for each in members),
                # Replicas are averaged. The final member is one more like those of the folds.
                averaged=image_model.member == "replica",
            )
    return variances + [aucs.variance_among_folds(each.to_numpy()) for each in partitions.values()]


def _auc(high: pd.Series, scores: pd.Series) -> Statistic:
    return auc_over_cases(high.to_numpy(bool), scores[high.index].to_numpy(float))
