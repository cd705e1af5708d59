"""Repeats the study on parts of its cases, and predicts the sites that each part lacks."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.cohort.folds import Folds, Labels, case_folds, site_folds, smaller_class, units
from lungtmb.cohort.target import Target
from lungtmb.pipeline.parallel import with_progress
from lungtmb.tmb.blocks import Available, Blocks, Kind, fold_column, fold_columns, of_kind
from lungtmb.tmb.levels import has_inputs, learnable_cases
from lungtmb.tmb.regression import Design
from lungtmb.tmb.settings import NestedSettings, StageTwoSettings
from lungtmb.tmb.training import model_inputs, tune

MIN_SITES = 3  # fewer give no interval worth having
MIN_CASES_PER_CLASS = 2  # so that every inner fit has one
KEPT_COLUMNS = ["case_id", "site", "annotated", "tmb_test", "high", "by_site", "repeat", "fold"]


def outer_folds(cases: pd.DataFrame, plan: NestedSettings) -> Iterator[pd.DataFrame]:
    """For each repeat, the cases that take part, with their `fold`. `cases` needs `high`."""
    cases = cases[cases.ws_train | (cases.tmb_test & (plan.cases == "all"))]
    by_site = cases.site.nunique() >= MIN_SITES
    # With a fold for each site, every repeat would be the same.
    fixed = by_site and len(set(units(cases.site))) <= plan.folds
    for repeat in range(1 if fixed else plan.repeats or 0):
        rng = np.random.default_rng([plan.seed, repeat])
        if repeat == 0 and _own_folds_suit(cases, plan.folds, by_site):
            folds = cases.weak_fold.to_numpy(int)  # whose models are trained already
        elif by_site:
            folds = site_folds(cases.site, plan.folds, rng)
        else:
            folds = case_folds(cases.high.to_numpy(), plan.folds, rng)
        yield cases[["case_id", "high"]].assign(by_site=by_site, repeat=repeat, fold=folds)


def nested_at_thresholds(
    cases: pd.DataFrame,
    dealt: pd.DataFrame,
    blocks: Blocks,
    fitted: Mapping[str, Any],
    settings: StageTwoSettings,
) -> pd.DataFrame:
    """`nested_predictions` for the models that `fit_at_thresholds` fitted, if any was dealt."""
    # An image model that was not trained again has seen every fold's labels.
    parts, retrained = [], set(fold_columns(dealt))
    offered = {
        model: inputs.columns
        for model, inputs in model_inputs(blocks, settings).items()
        if isinstance(inputs, Available) and retrained >= {*of_kind(Kind.SCORE, inputs.columns)}
    }
    for name, each in fitted.items():
        inputs = {model: offered[model] for model in each["models"] if model in offered}
        if inputs and len(dealt):
            target = Target(each["threshold"], each["column"])
            known = cases.assign(high=target.is_high(cases))[target.is_known(cases)]
            rows = nested_predictions(known, dealt, inputs, settings)
            parts.append(rows.assign(threshold=name))
    return pd.concat(parts) if parts else pd.DataFrame(columns=["threshold"])


def nested_predictions(
    cases: pd.DataFrame,
    dealt: pd.DataFrame,
    inputs: Mapping[str, list[str]],
    settings: StageTwoSettings,
) -> pd.DataFrame:
    """A row for each repeat, model and case that was dealt a fold and has the model's `inputs`.

    `cases` needs `high`. `dealt` holds the `outer_folds`, and each image model's scores without
    each fold. The probability is empty if the other folds held too few cases of a class.
    """
    own_scores = [name for names in fold_columns(cases).values() for name in names]
    cases = cases[cases.tmb_train | cases.tmb_test].drop(columns=own_scores)
    cases = cases.assign(annotated=cases.histo_train | cases.histo_calibration)
    # Settled once, so that every fold and repeat faces the same cases.
    taking_part = cases[cases.case_id.isin(dealt.case_id)]
    learnable = {model: learnable_cases(taking_part, own) for model, own in inputs.items()}
    parts, tasks = [], list(product(dealt.groupby("repeat"), inputs))
    for (repeat, folds), model in with_progress(tasks, len(tasks), "Nested cross-validation"):
        usable = learnable[model].merge(folds, on="case_id")
        rng = np.random.default_rng([settings.nested.seed, repeat, 1])
        predicted = pd.concat(_out_of_fold(model, usable, inputs[model], settings, rng))
        parts.append(usable[KEPT_COLUMNS].assign(model=model, probability=predicted))
    return pd.concat(parts)


def _out_of_fold(
    model: str,
    cases: pd.DataFrame,
    inputs: list[str],
    settings: StageTwoSettings,
    rng: np.random.Generator,
) -> Iterator[pd.Series]:
    retrained = [score for score in fold_columns(cases) if score in inputs]
    for fold in cases.fold.unique():
        scored = cases.assign(**{block: cases.get(fold_column(block, fold)) for block in retrained})
        kept, tested = scored[scored.fold != fold], scored[scored.fold == fold]
        labels = kept.high.to_numpy()
        if smaller_class(labels) < MIN_CASES_PER_CLASS or not has_inputs(scored, inputs).all():
            yield pd.Series(np.nan, tested.index)
            continue
        inner = _inner_folds(kept.site, labels, settings.nested.folds, rng)
        regression, _ = tune(model, Design.of(kept, inputs), labels, inner, settings)
        yield pd.Series(regression.probabilities(Design.of(tested, inputs)), tested.index)


def _inner_folds(sites: pd.Series, labels: Labels, count: int, rng: np.random.Generator) -> Folds:
    """By site too, so that the penalty suits new sites, unless a fit would then lack a class."""
    folds = site_folds(sites, count, rng)
    fits = all(len(set(folds[labels == side])) > 1 for side in (False, True))
    return folds if fits and sites.nunique() >= MIN_SITES else case_folds(labels, count, rng)


def _own_folds_suit(cases: pd.DataFrame, count: int, by_site: bool) -> bool:
    """Whether the image models' folds are as many, cover every case, and treat sites alike."""
    sites_are_whole = (cases.groupby("site").weak_fold.nunique() == 1).all()
    complete = cases.weak_fold.notna().all() and cases.weak_fold.nunique() == count
    return bool(complete and (sites_are_whole or not by_site))
