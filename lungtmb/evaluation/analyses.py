"""The tables that analyse stage two, at each threshold and on each subset.

They cover single features, sites, correlations, calibration, decisions, triage and subgroups.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from lungtmb.cohort.folds import smaller_class
from lungtmb.cohort.target import FEWEST_CASES
from lungtmb.evaluation.coefficients import coefficient_rows
from lungtmb.evaluation.estimates import (
    TOO_FEW,
    Row,
    case_auc,
    estimate_columns,
    guarded,
    has_enough,
)
from lungtmb.evaluation.question import Question, QuestionSettings, settle
from lungtmb.evaluation.tmb import SUBSETS, compared_cases, core_models
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.stats.estimate import Estimate, StatisticsSettings
from lungtmb.stats.scores import (
    average_precision,
    brier_score,
    calibration_intercept,
    calibration_slope,
    net_benefits,
    proportion,
    threshold_for_sensitivity,
)
from lungtmb.tmb.blocks import Kind, of_kind
from lungtmb.tmb.regression import Design, Regression
from lungtmb.tmb.settings import SELECTED_MODEL, AnalysisSettings

SITE_PRIOR_CASES = 5  # a site's share starts as this many cases at the overall share
SUBGROUPS = ["site", "sex", "smoking"]
DECISION_CUTS = [percent / 100 for percent in range(2, 81, 2)]


def analyse(
    features: pd.DataFrame,
    predictions: pd.DataFrame,
    fitted: Mapping[str, Any],
    tumor_classes: list[str],
    settings: AnalysisSettings,
    statistics: StatisticsSettings,
    question: Question | None = None,
) -> dict[str, pd.DataFrame]:
    """Tables by name, from the files of `features` and `stage_two`. One with no rows is absent."""
    tables: dict[str, list[Row]] = defaultdict(list)
    question = question or settle(QuestionSettings(), fitted)

    def add(table: str, rows: Iterable[Row], **keys: str) -> None:
        tables[table] += [{**keys, **row} for row in rows]

    features = features.set_index("case_id")
    add("correlations", correlation_rows(features[features.tmb_train | features.tmb_test]))
    for threshold, rows in predictions.set_index("case_id").groupby("threshold"):
        saved = fitted[threshold]["models"]
        models = {name: Regression(**model["regression"]) for name, model in saved.items()}
        inputs = list(dict.fromkeys(name for each in models.values() for name in each.inputs))
        # Apart, because `ws_s1` names both a model and its feature.
        described = features.join(rows.high, how="inner")
        scored = rows.join(features[subgroup_columns(features)])
        core = core_models(saved)

        if described.tmb_train.any():  # which no case of an external cohort is
            training = {
                name: described[described.tmb_train & rows[name].notna()] for name in models
            }
            terms = _coefficient_rows(models, training, tumor_classes, statistics)
            add("coefficients", terms, threshold=threshold)
        development = {m: compared_cases(scored, [*core, m], "development") for m in models}
        for subset in SUBSETS if models else []:
            keys = {"threshold": threshold, "subset": subset}
            own = described.loc[compared_cases(scored, core, subset).index]
            add("feature_aucs", feature_auc_rows(own, inputs, statistics), **keys)
            add("site_aucs", site_auc_rows(own, described[described.tmb_train], statistics), **keys)
            featured = question.featured(saved)
            shared = compared_cases(scored, [*core, *featured], subset)
            add("decision_curves", decision_rows(shared, featured, statistics), **keys)
            for model in models:
                keys["model"] = model
                cases = compared_cases(scored, [*core, model], subset)
                add("scores", _score_rows(cases, model, statistics), **keys)
                bins = calibration_rows(cases, model, settings.calibration_bins)
                add("calibration", bins, **keys)
                add("calibration_line", calibration_line_rows(cases, model), **keys)
                wanted = settings.triage_sensitivities
                add("triage", triage_rows(cases, development[model], model, wanted), **keys)
                add("subgroups", subgroup_rows(cases, model, settings, statistics), **keys)
    return {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}


def feature_auc_rows(
    cases: pd.DataFrame, inputs: list[str], statistics: StatisticsSettings
) -> Iterator[Row]:
    """The AUC of each feature alone. A category's level is compared with the rest.

    Below 0.5, more of the feature goes with lower TMB.
    """
    for name in inputs:
        known = cases[[name, "high"]].dropna()
        design = Design.of(known, [name])
        is_declared = bool(of_kind(Kind.DECLARED, [name]))
        for column, values in zip(design.columns, design.values.T, strict=True):
            if is_declared and column != name and values.sum() < FEWEST_CASES:
                continue  # no gap is left, and a rare level could name a patient
            estimate = Estimate.undefined(f"under {FEWEST_CASES} cases differ from the rest")
            alike = np.unique(values, return_counts=True)[1].max(initial=0)
            if len(values) - alike >= FEWEST_CASES:
                estimate = case_auc(known.high, values, statistics)
            yield {"feature": column, "cases": len(known), **estimate_columns(estimate)}


def site_auc_rows(
    cases: pd.DataFrame, training: pd.DataFrame, statistics: StatisticsSettings
) -> Iterator[Row]:
    """The AUC of the site alone, in one row.

    A case is scored by its site's TMB-high share in training, leaving out the case's own fold.
    """
    scores = pd.Series(0.0, cases.index)
    for fold, group in cases.groupby(cases.stage_two_fold.where(cases.tmb_train, -1)):
        others = training[training.stage_two_fold != fold]
        # Measured from the overall share, so that an unknown site scores 0 in every fold.
        excess = (others.high - others.high.mean()).groupby(others.site)
        by_site = excess.sum() / (excess.size() + SITE_PRIOR_CASES)
        scores[group.index] = group.site.map(by_site).astype(float).fillna(0)
    estimate = Estimate.undefined("needs cases from two or more sites that training saw")
    if cases.site[cases.site.isin(training.site)].nunique() > 1:
        estimate = case_auc(cases.high, scores, statistics)
    yield {"sites": cases.site.nunique(), "cases": len(cases), **estimate_columns(estimate)}


def correlation_rows(cases: pd.DataFrame) -> Iterator[Row]:
    """Spearman's correlation for each pair of pattern fractions."""
    names = of_kind(Kind.FRACTION, cases)
    fractions = cases[names].dropna(axis=1, how="all").dropna()
    for first, correlations in fractions.corr("spearman").items():
        for second, value in correlations.items():
            reason = "a fraction is the same in every case" if pd.isna(value) else None
            pair = {"first": first, "second": second}
            yield {**pair, "cases": len(fractions), "value": value, "reason": reason}


def calibration_rows(cases: pd.DataFrame, model: str, bins: int) -> Iterator[Row]:
    """The TMB-high share in bins of about equally many cases. Ties share a bin."""
    high, predicted = cases.high.to_numpy(), cases[model].to_numpy(float)
    bin_of_case = np.sort(predicted).searchsorted(predicted) * bins // max(1, len(cases))
    for inside in np.unique(bin_of_case)[:, None] == bin_of_case:
        observed = estimate_columns(proportion(high[inside]))
        yield {"cases": int(inside.sum()), "predicted": predicted[inside].mean(), **observed}


def calibration_line_rows(cases: pd.DataFrame, model: str) -> Iterator[Row]:
    """A model's calibration intercept and slope."""
    for name, measure in {"intercept": calibration_intercept, "slope": calibration_slope}.items():
        estimate = guarded(measure(cases.high, cases[model]), cases.high)
        yield {"measure": name, "cases": len(cases), **estimate_columns(estimate)}


def decision_rows(
    cases: pd.DataFrame, models: list[str], statistics: StatisticsSettings
) -> Iterator[Row]:
    """Each model's net benefit at each of `DECISION_CUTS`, beside that of testing everyone."""
    share = cases.high.mean()
    for model in models if has_enough(cases.high) else []:
        benefits = net_benefits(cases.high, cases[model], DECISION_CUTS, **statistics.model_dump())
        for cut, benefit in zip(DECISION_CUTS, benefits, strict=True):
            keys = {"model": model, "cut": cut, "cases": len(cases)}
            everyone = (share - cut) / (1 - cut)
            yield {**keys, **estimate_columns(benefit), "testing_everyone": everyone}


def triage_rows(
    cases: pd.DataFrame, development: pd.DataFrame, model: str, sensitivities: list[float]
) -> Iterator[Row]:
    """For each wanted sensitivity, how many patients a model would spare sequencing.

    Those below a cut are spared, and the cut is set on development cases.
    """
    high, scores = cases.high.to_numpy(bool), cases[model].to_numpy()
    for wanted in sensitivities if development.high.any() else []:
        cut = threshold_for_sensitivity(development.high, development[model], wanted)
        spared = scores < cut
        yield {
            "wanted_sensitivity": wanted,
            "cut": cut,
            "cases": len(cases),
            "spared": int(spared.sum()),
            "missed": int((spared & high).sum()),
            **_prefixed("spared_share", proportion(spared)),
            **_prefixed("sensitivity", proportion(~spared[high])),
            "reason": None if high.any() else "no positive case",
        }


def subgroup_columns(cases: pd.DataFrame) -> list[str]:
    """The columns that divide cases into subgroups: site, sex, smoking and declared categories."""
    declared = of_kind(Kind.DECLARED, cases)
    return SUBGROUPS + [name for name in declared if not is_numeric_dtype(cases[name])]


def subgroup_rows(
    cases: pd.DataFrame, model: str, settings: AnalysisSettings, statistics: StatisticsSettings
) -> Iterator[Row]:
    """A model's AUC at each level of the `subgroup_columns`."""
    fewest = settings.min_cases_per_class
    high, scores = cases.high.to_numpy(), cases[model].to_numpy()
    for by in subgroup_columns(cases):
        level_of_case, levels = pd.factorize(cases[by].to_numpy(), sort=True)
        for index, level in enumerate(levels):
            inside = np.flatnonzero(level_of_case == index)
            if by not in SUBGROUPS and len(inside) < FEWEST_CASES:
                continue  # a rare level could name a patient
            row: Row = {"by": by, "group": level, "cases": len(inside)}
            if smaller_class(high[inside]) >= fewest:
                estimate = case_auc(high[inside], scores[inside], statistics)
                yield {**row, "high": int(high[inside].sum()), **estimate_columns(estimate)}
            else:  # without the count, which could tell one patient's status
                undefined = Estimate.undefined(f"under {fewest} cases of a class")
                yield {**row, "high": None, **estimate_columns(undefined)}


def _coefficient_rows(
    models: Mapping[str, Regression],
    training: Mapping[str, pd.DataFrame],
    tumor_classes: list[str],
    statistics: StatisticsSettings,
) -> list[Row]:
    """Every model's `coefficient_rows`, from its own `training` cases. They share the cores."""

    def rows_of(model: str) -> list[Row]:
        cases = training[model]
        obstacle = None if has_enough(cases.high) else f"no interval: {TOO_FEW}"
        if model == SELECTED_MODEL:  # chosen on the same cases, which flatters intervals and p
            obstacle = "no inference after selection"
        rows = coefficient_rows(models[model], cases, tumor_classes, statistics, obstacle)
        return [{"model": model, **row} for row in rows]

    found = map_with_progress(rows_of, list(models), "Coefficients")
    return [row for rows in found for row in rows]


def _score_rows(cases: pd.DataFrame, model: str, statistics: StatisticsSettings) -> Iterator[Row]:
    """A model's average precision and Brier score.

    `uninformed` is what predicting the share of TMB-high cases for everyone would score.
    """
    share = cases.high.mean()
    for measure, uninformed in [(average_precision, share), (brier_score, share * (1 - share))]:
        estimate = guarded(measure(cases.high, cases[model], **statistics.model_dump()), cases.high)
        keys = {"measure": measure.__name__, "cases": len(cases)}
        yield {**keys, **estimate_columns(estimate), "uninformed": uninformed}


def _prefixed(name: str, estimate: Estimate) -> Row:
    return {name: estimate.value, f"{name}_low": estimate.ci_low, f"{name}_high": estimate.ci_high}
