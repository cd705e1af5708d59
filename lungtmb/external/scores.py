"""An external cohort's scores in the form of a study's test set, and who is left out and why."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import pandas as pd

from lungtmb.cohort.settings import CLINICAL
from lungtmb.cohort.target import Target
from lungtmb.evaluation.tmb import core_models
from lungtmb.prediction.assessment import Inputs
from lungtmb.prediction.case import Case
from lungtmb.prediction.description import Description, RankedModel
from lungtmb.prediction.notices import lacking
from lungtmb.prediction.result import Prediction
from lungtmb.prediction.table import ALL_EXCLUDED, NO_FILE
from lungtmb.scoring import why_held_back
from lungtmb.tables import tcga
from lungtmb.tmb.blocks import Kind, fold_columns, of_kind
from lungtmb.tmb.model import imputed_inputs, missing_inputs, rare_levels
from lungtmb.tmb.thresholds import PRIMARY, AtThreshold, score_in_agreement

FAILED = "a file cannot be used"
AS_A_TEST_SET = {"tmb_train": False, "tmb_test": True, "unseen_sites": False}
TABLE_REFUSALS = {ALL_EXCLUDED: "excluded in the table", NO_FILE: "no diagnostic slide"}


@dataclass(frozen=True)
class ScoredCohort:
    """A cohort as the files of the stages `features` and `stage_two` would hold it."""

    features: pd.DataFrame  # a row for each case that has a label and was examined
    predictions: pd.DataFrame  # a row for each of those at each threshold
    fitted: dict[str, Any]  # the saved regressions that could be applied, and why others could not
    left_out: pd.Series  # for every listed case, why it is in no comparison; null if it is
    unscored: pd.DataFrame  # for each other case, why a model gave it no score; null if it did
    imputed: dict[str, int]  # for how many of those cases a model that scored them filled an input


def why_not_examined(
    cases: Sequence[Case], labels: pd.DataFrame, target: Target | None
) -> pd.Series:
    """For each case of `labels`, why the tables leave it out, or null."""
    known = target.is_known(labels) if target else pd.Series(False, labels.index)
    reasons = {}
    for case in cases:
        if case.refusal:
            reasons[case.case_id] = TABLE_REFUSALS.get(case.refusal, "no primary tumour")
        elif not known[case.case_id]:
            reasons[case.case_id] = f"no {(target or Target()).name} value"
    return pd.Series(reasons, labels.index, "str")


def score_cohort(
    results: Sequence[Prediction],
    labels: pd.DataFrame,
    not_examined: pd.Series,
    model: Description,
    targets: Mapping[str, Target],
) -> ScoredCohort:
    """Every saved regression's probabilities for the cases of `results`.

    A case is scored from its features, so a regression is measured even where `predict` would
    withhold it for having been no better than chance.
    """
    inputs = {
        result.case_id: {**result.values, **result.image_features}
        for result in results
        if result.image_features is not None
    }
    refused = {r.case_id: _why_refused(r) for r in results if r.case_id not in inputs}
    examined = labels[not_examined.isna()].assign(**AS_A_TEST_SET)
    fitted, predictions, first = {}, [], model.targets[PRIMARY]
    main = AtThreshold(first.threshold, first.models)
    for name, target in targets.items():
        models, not_run = _applicable(model.targets[name].models, list(inputs.values()), model)
        saved = {each: asdict(one) for each, one in models.items()}
        fitted[name] = {**asdict(target), "models": saved, "not_run": not_run}
        known = examined[target.is_known(examined)]  # a bound may straddle the secondary threshold
        own = AtThreshold(model.targets[name].threshold, models)
        scores = [
            score_in_agreement(inputs[case], own, main) if case in inputs else {}
            for case in known.index
        ]
        labelled = known[list(AS_A_TEST_SET)].assign(threshold=name, high=target.is_high(known))
        predictions.append(labelled.join(pd.DataFrame(scores, known.index, list(models), float)))

    primary, applied = model.targets[PRIMARY].models, fitted[PRIMARY]["models"]
    core = {name: primary[name] for name in (core_models(applied) if applied else primary)}
    incomplete = {
        case: why
        for case, each in inputs.items()
        if (why := _why_unscored(each, core.values(), model))
    }
    compared = {case: each for case, each in inputs.items() if case not in incomplete}
    unscored = [
        [_why_unscored(each, [primary[n]], model) for n in applied] for each in compared.values()
    ]
    imputed = Counter(
        name for each in compared.values() for name in _imputed(each, (primary[n] for n in applied))
    )
    return ScoredCohort(
        examined.join(_feature_table(results, model)).assign(stage_two_fold=0).reset_index(),
        pd.concat(predictions).reset_index(),
        fitted,
        not_examined.fillna(refused | incomplete),
        pd.DataFrame(unscored, list(compared), list(applied), "str"),
        dict(sorted(imputed.items())),
    )


def _applicable(
    models: Mapping[str, RankedModel], cases: Sequence[Inputs], saved: Description
) -> tuple[dict[str, RankedModel], dict[str, str]]:
    """The regressions that can score at least half of the cases, and a reason for each other.

    Models are compared on the cases that they share, so as in a study, a value that most cases
    lack must not take those cases from the models that do without it.
    """
    applicable, not_run = {}, {}
    given = {name for case in cases for name in case}
    for name, model in models.items():
        # Gaps are imputed, but a column with no value at all has most likely been left out.
        never = [n for n in of_kind(Kind.DECLARED, model.regression.inputs) if n not in given]
        gaps = [absent for case in cases if (absent := {*missing_inputs(case, model), *never})]
        rare = [levels for case in cases if (levels := rare_levels(case, model))]
        if not cases:
            not_run[name] = "no case could be scored"
        elif len(gaps) > len(cases) / 2:
            counts = Counter(n for gap in gaps for n in model.regression.inputs if n in gap)
            commonest = [each for each, count in counts.items() if count > len(cases) / 2]
            words = lacking(commonest or list(counts), saved.computed)
            not_run[name] = f"most cases lack {'' if commonest else 'one of '}{words}"
        elif len(rare) > len(cases) / 2:
            not_run[name] = f"most cases have {_rare_in_words(chain(*rare))}"
        else:
            applicable[name] = model
    return applicable, not_run


def _why_unscored(case: Inputs, models: Collection[RankedModel], saved: Description) -> str | None:
    """Why one of the models gives the case no score, or None if all of them score it."""
    if missing := [name for model in models for name in missing_inputs(case, model)]:
        return f"lacks {lacking(missing, saved.computed)}"
    rare = [name for model in models for name in rare_levels(case, model)]
    return f"has {_rare_in_words(rare)}" if rare else None


def _rare_in_words(categories: Iterable[str]) -> str:
    return f"a level of {' or '.join(sorted(set(categories)))} that training hardly saw"


def _imputed(case: Inputs, models: Iterable[RankedModel]) -> set[str]:
    scoring = (m for m in models if not missing_inputs(case, m) and not rare_levels(case, m))
    return {name for model in scoring for name in imputed_inputs(case, model)}


def _feature_table(results: Sequence[Prediction], model: Description) -> pd.DataFrame:
    """Each case's clinical values, and every other input of the saved regressions."""
    rows = [{**each.values, **(each.image_features or {})} for each in results]
    table = pd.DataFrame(rows, [each.case_id for each in results])
    for score, of_folds in fold_columns(table).items():  # for a model without final networks
        table[score] = table[score].astype(float).fillna(table[of_folds].mean(axis=1))
    saved = [each for target in model.targets.values() for each in target.models.values()]
    used = [name for each in saved for name in each.regression.inputs]
    return table.reindex(columns=list(dict.fromkeys([*CLINICAL, *used])))


def _why_refused(result: Prediction) -> str:
    """The reason why a case has no features, in words that name no file."""
    if result.status == "failed":
        return FAILED
    by_file = [slide.refusal for slide in result.slides]
    by_file = by_file or [tcga.slide_exclusion(file.name) for file in result.embeddings]
    first_sentence = (result.reason or "").partition(". ")[0].removesuffix(".")
    return why_held_back(by_file) or first_sentence.removeprefix("The case has ")
