"""Compares the stage-two models of two revisions, case by case."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from lungtmb.comparison.cells import require_probe_spread
from lungtmb.comparison.predictions import Predictions
from lungtmb.comparison.result import Note
from lungtmb.comparison.revision import Revision
from lungtmb.comparison.verdicts import Findings, measure, sameness
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import ImageModel
from lungtmb.stats.differences import Variance, variance_among_members
from lungtmb.stats.paired import PairedAucs
from lungtmb.stats.resampling import Statistic
from lungtmb.stats.roc import auc_over_cases

TMB_SECTION = "TMB models"


def compare_models(
    a: Revision, b: Revision, retrained: Sequence[type[ImageModel]], test: bool
) -> Findings:
    if lacking := [each.side for each in (a, b) if "models.json" not in each.files("stage_two")]:
        return Findings(notes=[Note(f"No stage-two model was fitted in {' or '.join(lacking)}.")])
    before, after = sides = Predictions(a, test), Predictions(b, test)
    if before.target != after.target:
        targets = [side.target or "TMB" for side in sides]
        return Findings(warnings=[Note("Not compared, as the targets differ:", targets)])
    section = f"Models of {before.target}" if before.target else TMB_SECTION
    shared = before.scored.index.intersection(after.scored.index)
    # A case with two labels would set the two sides different tasks.
    kept = shared[before.scored.high[shared] == after.scored.high[shared]]
    found = Findings(warnings=[*_case_warnings(before, after, shared, kept)])
    for side, own, other in ((a.side, before, after), (b.side, after, before)):
        if unpaired := [model for model in own.models if model not in other.models]:
            found.notes.append(Note(f"Not compared, as only {side} has them:", unpaired))
    for model in filter(after.models.__contains__, before.models):
        scores = pd.concat([side.scored[model][kept] for side in sides], axis=1, keys=["a", "b"])
        if gaps := int(scores.isna().sum(axis=1).eq(1).sum()):
            found.warnings.append(Note(f"Cases differ: {gaps} scored on one side only by", [model]))
        scores = scores.dropna()
        high = before.scored.high[scores.index]
        aucs = PairedAucs(_auc(high, scores.a), _auc(high, scores.b))
        same = sameness(scores.a.to_numpy(), scores.b.to_numpy())
        noise = partial(_training_noise, sides, model, high, aucs, retrained, test)
        found.measured.append(measure(section, model, aucs, same, noise))
    return found


def _case_warnings(
    before: Predictions, after: Predictions, shared: pd.Index, kept: pd.Index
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
    sides: Sequence[Predictions],
    model: str,
    high: pd.Series,
    aucs: PairedAucs,
    retrained: Sequence[type[ImageModel]],
    test: bool,
) -> list[Variance]:
    variances: list[Variance] = []
    partitions: dict[tuple[int, ...], pd.Series] = {}  # one if the sides share their folds
    for network in retrained:
        users = [side for side in sides if side.inputs_from(network, model)]
        if network.member == "fold" and not test:
            # Only one fold model may score a development case; the others trained on it.
            partitions |= {tuple(folds := side.folds(high.index)): folds for side in users}
        else:
            members = [side.by_member(network, model) for side in users]
            if users and network is LungCnnHisto:
                require_probe_spread(*(side.revision for side in sides))
            variances += variance_among_members(
                *([_auc(high, scores).value() for scores in each] for each in members),
                # Replicas are averaged. The final network is one more like those of the folds.
                averaged=network.member == "replica",
            )
    return variances + [aucs.variance_among_folds(each.to_numpy()) for each in partitions.values()]


def _auc(high: pd.Series, scores: pd.Series) -> Statistic:
    return auc_over_cases(high.to_numpy(bool), scores[high.index].to_numpy(float))
