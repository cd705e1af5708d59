"""A revision's stage two: its saved predictions, and what each network alone would have given."""

from functools import cached_property

import pandas as pd

from lungtmb.comparison.revision import Revision
from lungtmb.comparison.verdicts import UnmeasuredError
from lungtmb.evaluation.tmb import compared_cases, core_models
from lungtmb.models.interface import ImageModel
from lungtmb.tmb.blocks import Feature, Kind, fold_columns
from lungtmb.tmb.design import Design
from lungtmb.tmb.regression import Regression
from lungtmb.tmb.selection import CrossValidation
from lungtmb.tmb.settings import SELECTED_MODEL

THRESHOLD = "primary"


class Predictions:
    def __init__(self, revision: Revision, test: bool) -> None:
        self.revision, self._test = revision, test
        fitted = revision.json("stage_two", "models.json")[THRESHOLD]
        self.models, self.target = fitted["models"], fitted.get("column")  # None is TMB
        rows = revision.frame("stage_two", "predictions.csv")
        self.cases = rows[rows.threshold == THRESHOLD].set_index("case_id")
        # The cases of metrics/tmb.json, so that the AUCs here are the ones there.
        subset = "test" if test else "development"
        self.scored = compared_cases(self.cases, core_models(self.models), subset)

    def inputs_from(self, network: type[ImageModel], model: str) -> list[str]:
        features = {name: Feature.of(name) for name in self._inputs(model)}
        # A user's own table may bear the name of a block that is switched off.
        own = [name for name, feature in features.items() if feature.kind is not Kind.DECLARED]
        return [name for name in own if features[name].block in network.blocks]

    def folds(self, cases: pd.Index) -> pd.Series:
        return self._features.weak_fold[cases]

    def by_member(self, network: type[ImageModel], model: str) -> list[pd.Series]:
        """The model's predictions, had the network been only one of its replicas or folds."""
        columns = self.inputs_from(network, model)
        members = (self._replicas if network.member == "replica" else self._fold_models)(columns)
        if len(members) < 2:
            raise UnmeasuredError(f"one {network.member}" if members else "no spread saved")
        return [self._refit(model, member.combine_first(self._features)) for member in members]

    def _inputs(self, model: str) -> list[str]:
        # In cross-validation, `selected` picks afresh from the inputs of all the models.
        picks = model == SELECTED_MODEL and not self._test
        saved = self.models.values() if picks else [self.models[model]]
        return [*dict.fromkeys(name for each in saved for name in each["regression"]["inputs"])]

    @cached_property
    def _features(self) -> pd.DataFrame:
        cases = self.revision.frame("features", "cases.csv").set_index("case_id")
        # A revision from 0.3.0 has no final networks, and scored held-out cases with the folds'.
        return cases.fillna({s: cases[own].mean(axis=1) for s, own in fold_columns(cases).items()})

    def _replicas(self, columns: list[str]) -> list[pd.DataFrame]:
        if "replicas.csv" not in self.revision.files("features"):
            return []
        replicas = self.revision.frame("features", "replicas.csv").set_index("case_id")
        if not set(columns) <= set(replicas):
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
        training = features.loc[self.cases.index[self.cases.tmb_train]].dropna(subset=inputs)
        design, labels = Design.of(training, inputs), self.cases.high[training.index].to_numpy()
        if not self._test:
            folds = training.stage_two_fold.to_numpy()
            validation = CrossValidation(design, labels, folds, inverse_penalty)
            return pd.Series(validation.probabilities(), training.index)
        tested = features.loc[self.scored.index].dropna(subset=inputs)
        regression = Regression.fit(design, labels, inverse_penalty)
        return pd.Series(regression.logits(Design.of(tested, inputs)), tested.index)
