from itertools import product

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, rankdata
from sklearn import metrics
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from lungtmb import stats
from lungtmb.stats.resampling import bootstrap_weights


@pytest.fixture
def cases():
    """Labels, and tied probabilities."""
    rng = np.random.default_rng(0)
    labels = rng.random(80) < 0.3
    return labels, (0.25 * labels + 0.75 * rng.random(80)).round(1)


def assert_equals_bootstrap_of(metric, estimate, labels, scores):
    weights = next(bootstrap_weights(len(labels), draws=30, seed=0))
    drawn = [metric(labels, scores, sample_weight=row) for row in weights]
    assert [estimate.value, estimate.ci_low, estimate.ci_high] == pytest.approx(
        [metric(labels, scores), *np.percentile(drawn, [2.5, 97.5])]
    )


def delong_z(labels, first, second):
    wins = [np.sign(s[labels][:, None] - s[~labels]) / 2 for s in (first, second)]
    gain = wins[0] - wins[1]
    variance = sum(part.var(ddof=1) / len(part) for part in (gain.mean(0), gain.mean(1)))
    return gain.mean() / np.sqrt(variance) if gain.mean() else 0


@pytest.mark.parametrize(
    ("ours", "metric"),
    [
        (stats.average_precision, metrics.average_precision_score),
        (stats.brier_score, metrics.brier_score_loss),
    ],
)
def test_scores_and_their_draws_equal_scikit_learn(cases, ours, metric):
    assert_equals_bootstrap_of(metric, ours(*cases, draws=30), *cases)


def test_sensitivity_and_specificity_have_wilson_intervals(cases):
    labels, scores = cases
    calls = scores > np.median(scores)
    (true_low, false_high), (false_low, true_high) = metrics.confusion_matrix(labels, calls)
    counts = [(true_high, true_high + false_low), (true_low, true_low + false_high), (10, 10)]
    estimates = [*stats.sensitivity_specificity(labels, calls), stats.proportion([1] * 10)]
    for estimate, (hits, total) in zip(estimates, counts, strict=True):
        expected = (hits / total, *proportion_confint(hits, total, method="wilson"))
        assert (estimate.value, estimate.ci_low, estimate.ci_high) == pytest.approx(expected)


def test_balanced_threshold_maximises_sensitivity_plus_specificity(cases):
    false_positives, true_positives, cuts = metrics.roc_curve(*cases)
    assert stats.balanced_threshold(*cases) == cuts[np.argmax(true_positives - false_positives)]


def test_balanced_threshold_prefers_the_most_even_of_equal_cuts():
    assert stats.balanced_threshold([0, 1, 0, 1, 0, 1], range(6)) == 3


@pytest.mark.parametrize(("sensitivity", "cut"), [(0.01, 24), (0.28, 18), (0.29, 17), (1, 0)])
def test_threshold_is_the_highest_that_reaches_the_sensitivity(sensitivity, cut):
    assert stats.threshold_for_sensitivity([1] * 25 + [0], range(26), sensitivity) == cut


def test_permutation_p_approaches_the_exact_test():
    labels, scores = np.isin(np.arange(14), [3, 6, 9, 11, 13]), np.arange(14)
    exact = mannwhitneyu(scores[labels], scores[~labels], alternative="greater").pvalue
    assert stats.auc_permutation_p(labels, scores, 20_000) == pytest.approx(exact, abs=0.01)


def test_permutation_p_is_one_sided_and_never_zero(cases):
    labels, _ = cases
    assert stats.auc_permutation_p(labels, labels, draws=99) == 0.01
    assert stats.auc_permutation_p(labels, ~labels, draws=99) == 1
    assert stats.auc_permutation_p(labels, np.ones(80), draws=99) == 1


def test_paired_test_approaches_the_enumeration_of_all_swaps():
    labels = np.arange(10) >= 6
    scores, baseline = [0, 1, 1, 5, 3, 7, 6, 4, 7, 9], [4, 0, 8, 2, 2, 6, 1, 7, 3, 5]
    ranks = rankdata([scores, baseline], axis=1)
    null = np.array(
        [delong_z(labels, *np.where(s, ranks[::-1], ranks)) for s in product([0, 1], repeat=10)]
    ).round(9)
    test = stats.paired_auc_test(labels, scores, baseline, draws=20_000)
    assert test.p == pytest.approx(np.mean(null >= null[0]), abs=0.01)
    assert test.p_two_sided == pytest.approx(np.mean(abs(null) >= abs(null[0])), abs=0.01)


def test_paired_difference_resamples_both_models_together(cases):
    def gain(labels, models, **weights):
        model, baseline = (metrics.roc_auc_score(labels, each, **weights) for each in models)
        return model - baseline

    labels, scores = cases
    models = scores, scores[::-1]
    difference = stats.paired_auc_test(labels, *models, draws=30).difference
    assert_equals_bootstrap_of(gain, difference, labels, models)


def test_paired_test_at_the_extremes(cases):
    labels, scores = cases
    same = stats.paired_auc_test(labels, scores, 10 * scores)
    assert (same.difference, same.p, same.p_two_sided) == (stats.Estimate(0, 0, 0), 1, 1)
    assert [same.interval.ci_low, same.interval.ci_high] == pytest.approx([0, 0])
    assert stats.paired_auc_test(labels, labels, np.ones(80), draws=99).p == 0.01


@pytest.mark.parametrize("labels", [[], [0, 0, 0]])
def test_what_needs_positives_is_null_without_them(labels):
    scores = np.linspace(0, 1, len(labels))
    paired = stats.paired_auc_test(labels, scores, scores)
    sensitivity, _ = stats.sensitivity_specificity(labels, scores > 0.5)
    assert stats.auc_permutation_p(labels, scores) is paired.p is paired.p_two_sided is None
    for estimate in (paired.difference, sensitivity, stats.average_precision(labels, scores)):
        assert estimate.value is None
        assert "positives" in estimate.reason


def test_paired_test_needs_two_cases_of_each_class():
    test = stats.paired_auc_test([0, 0, 1], [1, 2, 3], [3, 2, 1])
    assert (test.difference.value, test.p) == (1, None)
    assert "one case" in test.difference.reason


def test_holm_equals_statsmodels():
    p_values = [0.04, 0.001, 0.6, 0.04, 0.011, 0.7, 0.01]
    assert stats.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert stats.holm([]) == []


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (stats.holm, ([0.5, 1.5],), "between 0 and 1"),
        (stats.holm, ([0.5, None],), "NaN"),
        (stats.brier_score, ([0, 1], [0.5, 2]), "between 0 and 1"),
        (stats.balanced_threshold, ([1, 1], [0, 1]), "both"),
        (stats.threshold_for_sensitivity, ([0, 0], [0, 1], 0.9), "needs positives"),
        (stats.threshold_for_sensitivity, ([0, 1], [0, 1], 90), "at most 1"),
        (stats.sensitivity_specificity, ([0, 1], [0.2, 0.7]), "calls must be 0 or 1"),
        (stats.paired_auc_test, ([0, 1], [0, 1], [0]), "lengths differ"),
    ],
)
def test_malformed_input_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
