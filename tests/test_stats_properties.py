import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from lungtmb import stats

DRAWS = 20
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)


def tables(*columns):
    """Small whole numbers, so that ties, lone classes and perfect scores are all common."""
    rows = st.tuples(*(st.integers(*bounds) for bounds in columns))
    sized = st.lists(rows, max_size=8) | st.lists(rows, min_size=15, max_size=30)
    return sized.map(lambda rows: np.array(rows, int).reshape(-1, len(columns)).T)


scored = tables((0, 1), (-3, 3), (0, 4))  # label, score, slide
rated = tables((0, 4), (-1, 2), (-1, 2), (-1, 2))  # slide, three ratings


def interval(estimate):
    return [estimate.value, estimate.ci_low, estimate.ci_high]


def assert_well_formed(estimate, lowest):
    value, low, high = interval(estimate)
    assert json.loads(json.dumps(estimate.to_json(), allow_nan=False))["value"] == value
    assert (estimate.reason is not None) == (None in (value, low, high))
    if estimate.reason is None:
        assert lowest - 1e-12 <= low <= value <= high <= 1


@seeded
@given(scored)
def test_auc_equals_scikit_learn_however_cells_are_grouped(table):
    labels, scores, slides = table
    expected = roc_auc_score(labels, scores) if len(set(labels)) == 2 else None
    for groups in (None, slides):
        assert stats.auc(labels, scores, groups, DRAWS).value == pytest.approx(expected)


@seeded
@given(scored)
def test_only_the_order_of_scores_matters(table):
    labels, scores, slides = table

    def results(scores):
        return (
            stats.auc(labels, scores, None, DRAWS),
            stats.auc(labels, scores, slides, DRAWS),
            stats.average_precision(labels, scores, DRAWS),
            stats.auc_permutation_p(labels, scores, DRAWS),
            stats.paired_auc_test(labels, scores, slides, DRAWS),
        )

    assert results(np.exp(scores)) == results(scores)


@seeded
@given(scored)
def test_exchanging_the_classes_mirrors_the_auc(table):
    labels, scores, slides = table
    value, low, high = interval(stats.auc(labels, scores, slides, DRAWS))
    mirrored = [None if each is None else 1 - each for each in (value, high, low)]
    assert interval(stats.auc(1 - labels, scores, slides, DRAWS)) == pytest.approx(mirrored)


@seeded
@given(scored)
def test_repeating_or_reordering_cells_leaves_the_interval_over_slides(table):
    repeated = np.tile(table, 3)[:, ::-1]
    assert interval(stats.auc(*repeated, DRAWS)) == pytest.approx(
        interval(stats.auc(*table, DRAWS))
    )


@seeded
@given(scored)
def test_exchanging_the_models_keeps_the_two_sided_p(table):
    labels, first, second = table
    forward = stats.paired_auc_test(labels, first, second, DRAWS)
    assert stats.paired_auc_test(labels, second, first, DRAWS).p_two_sided == forward.p_two_sided
    assert forward.p is None or 0 < forward.p <= 1


@seeded
@given(rated)
def test_kappa_ignores_the_order_of_raters_and_categories(table):
    slides, ratings = table[0], table[1:].T
    renamed = np.where(ratings < 0, -5, 7 - 2 * ratings)[:, ::-1]
    assert interval(stats.fleiss_kappa(renamed, slides, DRAWS)) == pytest.approx(
        interval(stats.fleiss_kappa(ratings, slides, DRAWS))
    )


@seeded
@given(scored, rated)
def test_estimates_over_slides_are_ordered_or_null_with_a_reason(cells, table):
    slides, ratings = table[0], table[1:].T
    assert_well_formed(stats.auc(*cells, DRAWS), lowest=0)
    assert_well_formed(stats.consensus_share(ratings, 1, slides, DRAWS), lowest=0)
    assert_well_formed(stats.fleiss_kappa(ratings, slides, DRAWS), lowest=-1)
