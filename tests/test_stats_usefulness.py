"""Calibration, decision curves, rank correlation, and intervals that agree with their tests."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit, ndtri
from scipy.stats import spearmanr

from lungtmb import stats
from lungtmb.evaluation.analyses import decision_rows
from lungtmb.stats.coefficients import coefficient_inference
from lungtmb.stats.resampling import bootstrap_weights


def ends(estimate):
    return [estimate.value, estimate.ci_low, estimate.ci_high]


@pytest.mark.parametrize("spread", [0.01, 1, 4])
def test_calibration_intercept_and_slope_equal_statsmodels(spread):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=150)
    labels, log_odds = rng.random(150) < expit(signal - 1), spread * signal - 0.3
    family = sm.families.Binomial()
    level = sm.GLM(1.0 * labels, np.ones(150), family, offset=log_odds).fit(tol=1e-13)
    line = sm.GLM(1.0 * labels, sm.add_constant(log_odds), family).fit(tol=1e-13)
    for ours, theirs in [(stats.calibration_intercept, level), (stats.calibration_slope, line)]:
        expected = [theirs.params[-1], *theirs.conf_int()[-1]]
        assert ends(ours(labels, expit(log_odds))) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "probabilities", "reason"),
    [
        ([], [], "both"),
        ([0, 1, 0, 1], [0.3] * 4, "the same probability"),
        ([0, 0, 1, 1], [0, 0.4, 0.4, 1], "do not overlap"),
        ([0, 0, 1, 0, 1, 1], [0.1, 0.3, 0.4, 0.4 + 1e-13, 0.6, 0.9], "hardly overlap"),
    ],
)
def test_a_slope_that_does_not_exist_is_null(labels, probabilities, reason):
    slope = stats.calibration_slope(labels, probabilities)
    assert slope.value is None and reason in slope.reason


def test_the_slope_with_certain_and_wrong_cases_equals_statsmodels():
    log_odds = np.append(np.linspace(-3, 3, 40), [-30, 30, 30])
    labels = np.append(np.arange(40) * 7 % 40 < np.arange(40), [True, True, False])
    line = sm.GLM(1.0 * labels, sm.add_constant(log_odds), sm.families.Binomial()).fit(tol=1e-13)
    found = stats.calibration_slope(labels, np.append(expit(log_odds[:40]), [0, 1, 1]))
    assert ends(found) == pytest.approx([line.params[1], *line.conf_int()[1]], rel=1e-5)


@pytest.mark.parametrize(("cases", "draws", "least"), [(3, 5, 1), (1001, 70, 1), (1001, 70, 50)])
def test_bootstrap_weights_are_plain_draws_however_batched_or_kept(cases, draws, least):
    picks = np.random.default_rng(1).integers(cases, size=(draws, cases))
    for batch in bootstrap_weights(cases, draws, 1, least):
        batch[:] = 0  # which must not reach the next caller
    found = np.vstack(list(bootstrap_weights(cases, draws, 1, least)))
    np.testing.assert_equal(found, [np.bincount(row, minlength=cases) for row in picks])


def test_the_intercept_of_one_probability_is_its_error_in_log_odds():
    found = stats.calibration_intercept([0, 0, 0, 1], [0.6] * 4).value
    assert found == pytest.approx(logit(0.25) - logit(0.6))


def test_decision_curves_equal_those_of_dcurves():
    number = np.arange(60)
    probabilities = (number * 37 % 60 + 1) / 64  # some lie exactly on a cut
    high = number * 23 % 60 / 60 < probabilities
    # From dcurves 1.1.7: dca(data, "high", ["model"], thresholds=[0.1, 0.25, 0.5, 0.7]).
    benefits = stats.net_benefits(high, probabilities, [0.1, 0.25, 0.5, 0.7], draws=30)
    expected = [0.43703704, 0.39444444, 0.48333333, 0.26666667]
    assert [each.value for each in benefits] == pytest.approx(expected)
    cases = pd.DataFrame({"high": high, "model": probabilities})
    rows = pd.DataFrame(decision_rows(cases, ["model"], stats.StatisticsSettings(seed=0, draws=9)))
    everyone = rows.set_index("cut").testing_everyone[[0.1, 0.5, 0.7]]
    assert everyone.tolist() == pytest.approx([0.44444444, 0, -0.66666667])

    picks = [np.repeat(number, row.astype(int)) for row in next(bootstrap_weights(60, 30, 0))]
    called = probabilities >= 0.25
    drawn = [(called & high)[i].mean() - (called & ~high)[i].mean() / 3 for i in picks]
    assert ends(benefits[1])[1:] == pytest.approx(np.percentile(drawn, [2.5, 97.5]))


def test_rank_correlation_and_its_draws_equal_scipys():
    rng = np.random.default_rng(0)
    first = rng.normal(size=50).round(1)
    second = np.exp(first + rng.normal(size=50)).round()
    picks = [np.repeat(range(50), row.astype(int)) for row in next(bootstrap_weights(50, 30, 0))]
    drawn = [spearmanr(first[i], second[i]).statistic for i in picks]
    expected = [spearmanr(first, second).statistic, *np.percentile(drawn, [2.5, 97.5])]
    assert ends(stats.rank_correlation(first, second, draws=30)) == pytest.approx(expected)
    assert stats.rank_correlation(first, np.ones(50)).value is None
    assert stats.rank_correlation([], []).value is None


@pytest.mark.parametrize("draws", [50, 99])  # with 99, p can be exactly 0.05
def test_an_aucs_interval_clears_no_effect_just_when_its_p_is_significant(draws):
    rng, verdicts = np.random.default_rng(0), []
    for seed in range(150):
        labels = np.arange(30) < 10
        scores, baseline = (rng.normal(size=(2, 30)) + np.outer([0.9, 0], labels)).round()
        alone, p = stats.auc_permutation_test(labels, scores, draws, seed)
        paired = stats.paired_auc_test(labels, scores, baseline, draws, seed)
        both = paired.interval_two_sided
        verdicts += [
            (alone.ci_low > 0.5, p < 0.05),
            (paired.interval.ci_low > 0, paired.p < 0.05),
            (both.ci_low > 0 or both.ci_high < 0, paired.p_two_sided < 0.05),
        ]
    assert set(verdicts) == {(True, True), (False, False)}


def test_with_many_cases_the_paired_intervals_are_the_bootstraps_width():
    rng = np.random.default_rng(0)
    labels = rng.random(400) < 0.3
    test = stats.paired_auc_test(labels, *rng.normal(size=(2, 400)) + np.outer([1, 0.5], labels))
    assert ends(test.interval_two_sided) == pytest.approx(ends(test.difference), abs=0.01)
    margins = [each.ci_high - each.value for each in (test.interval, test.interval_two_sided)]
    assert margins[0] / margins[1] == pytest.approx(ndtri(0.95) / ndtri(0.975), abs=0.07)


def test_too_few_draws_to_reject_anything_give_no_interval():
    labels, scores = np.arange(20) > 9, np.arange(20)
    assert stats.auc_permutation_test(labels, scores, draws=19)[0].ci_low is None
    assert stats.paired_auc_test(labels, scores, -scores, draws=19).interval.ci_low is None


def test_a_rare_level_misleads_the_papers_interval_and_not_ours():
    """Resampling cases never shows that six of six might have been five of six."""
    rng = np.random.default_rng(0)
    rare, labels = np.arange(120) < 6, rng.random(120) < 0.75
    features = np.column_stack([(rare - rare.mean()) / rare.std(), rng.normal(size=(120, 6))])
    results = coefficient_inference(features, labels | rare, 1.0, np.eye(7), draws=200)
    estimate, p, _, _ = results[0]
    assert p > 0.05 and estimate.ci_low < 0 < estimate.percentile_low


def test_a_coefficients_interval_clears_zero_just_when_its_p_is_significant():
    rng, verdicts = np.random.default_rng(0), []
    lost_to_holm = 0
    for seed in range(12):
        features = rng.normal(size=(60, 4))
        labels = rng.random(60) < expit(features @ [0.6, -0.6, 0.5, 0])
        results = coefficient_inference(features, labels, 0.1, np.eye(4), 200, seed)
        for each, p in [pair for row in results for pair in (row[:2], row[2:])]:
            verdicts.append((each.ci_low > 0 or each.ci_high < 0, p < 0.05))
        lost_to_holm += sum(row.p < 0.05 < row.p_holm for row in results)
    assert lost_to_holm
    assert set(verdicts) == {(True, True), (False, False)}
