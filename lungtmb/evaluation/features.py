"""What single features, and the hospital alone, say about TMB."""

from collections.abc import Iterator

import pandas as pd

from lungtmb.cohort.target import FEWEST_CASES
from lungtmb.evaluation.few_cases import case_auc
from lungtmb.evaluation.rows import Row, estimate_columns
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.tmb.blocks import Kind, of_kind
from lungtmb.tmb.design import Design

SITE_PRIOR_CASES = 5  # a site's share starts as this many cases at the overall share


def feature_auc_rows(
    cases: pd.DataFrame, inputs: list[str], statistics: StatisticsSettings
) -> Iterator[Row]:
    """Below 0.5, more of the feature goes with lower TMB. A level is compared with the rest."""
    for name in inputs:
        known = cases.dropna(subset=name)
        design = Design.of(known, [name])
        for column, values in pd.DataFrame(design.values, columns=design.columns).items():
            estimate = Estimate.undefined(f"under {FEWEST_CASES} cases differ from the rest")
            if len(values) - values.value_counts().max() >= FEWEST_CASES:
                estimate = case_auc(known.high, values, statistics)
            yield {"feature": column, "cases": len(known), **estimate_columns(estimate)}


def site_auc_rows(
    cases: pd.DataFrame, training: pd.DataFrame, statistics: StatisticsSettings
) -> Iterator[Row]:
    """Scores a case by its site's TMB-high share in training, leaving out the case's own fold."""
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
