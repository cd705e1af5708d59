"""The test of a difference, against slow and obvious versions of it."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from lungtmb.comparison.result import judge, measure, sameness
from lungtmb.stats.differences import Difference, PairedAucs, Variance, variance_among_members
from lungtmb.stats.roc import auc_over_cases, auc_over_slides, patches_by_slide

NO_SAMPLING = Variance(0, 100)


def scored(size, gain=0.5, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(size) % 3 == 0
    before = labels + rng.normal(size=size)
    return labels, before.round(1), (before + gain * labels + rng.normal(0, 0.5, size)).round(1)


def over_cases(labels, before, after):
    return PairedAucs(auc_over_cases(labels, before), auc_over_cases(labels, after))


def slow_jackknife(labels, before, after, blocks):
    kept = [blocks != block for block in set(blocks)]
    gains = [roc_auc_score(labels[k], after[k]) - roc_auc_score(labels[k], before[k]) for k in kept]
    return (len(kept) - 1) / len(kept) * sum((gain - np.mean(gains)) ** 2 for gain in gains)


@pytest.mark.slow
def test_variance_over_cases_and_over_folds():
    data = labels, before, after = scored(200)  # more than one batch
    difference, folds = over_cases(*data).difference(), np.arange(200) % 5 * 7
    gain = roc_auc_score(labels, after) - roc_auc_score(labels, before)
    assert difference.value == pytest.approx(gain)
    assert difference.sampling.value == pytest.approx(slow_jackknife(*data, np.arange(200)))
    assert difference.sampling.freedom == labels.sum() - 1
    among_folds = over_cases(*data).variance_among_folds(folds)
    assert among_folds == Variance(pytest.approx(slow_jackknife(*data, folds)), 4)


def test_cells_count_by_their_cases():
    data = labels, *sides = scored(300)
    cases = np.arange(300) // 50
    labels &= cases < 4
    aucs = PairedAucs(*(auc_over_slides(labels, s, patches_by_slide(cases, labels)) for s in sides))
    assert aucs.difference().sampling == Variance(pytest.approx(slow_jackknife(*data, cases)), 3)


@pytest.mark.parametrize("members", [2, 3, 10])
def test_training_noise_alone_gives_students_test(members):
    before, after = np.random.default_rng(members).normal(0.7, 0.02, (2, members))
    training = tuple(variance_among_members(before, after))
    difference = Difference(after.mean() - before.mean(), NO_SAMPLING, training)
    expected, interval = stats.ttest_ind(after, before), difference.interval(0.05)
    assert difference.p == pytest.approx(expected.pvalue)
    assert (interval.ci_low, interval.ci_high) == pytest.approx(expected.confidence_interval())


def test_unequal_ensembles_are_no_bolder_than_welch():
    before, after = np.array([0.60, 0.66]), np.linspace(0.7, 0.8, 10)
    training = tuple(variance_among_members(before, after))
    difference = Difference(after.mean() - before.mean(), NO_SAMPLING, training)
    welch = stats.ttest_ind(after, before, equal_var=False)
    assert difference.value / difference.error == pytest.approx(welch.statistic)
    assert 1 <= difference.freedom < welch.df


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_verdicts_are_holms_and_intervals_agree_with_them(seed):
    gains = np.random.default_rng(seed).normal(0, 0.4, 8)
    aucs = [over_cases(*scored(90, gain, seed + i)) for i, gain in enumerate(gains)]
    measured = [measure("", "", each, None, list) for each in aucs]
    rows, confidence = judge([*measured, measure("", "", aucs[0], "identical", list)])
    rejected, adjusted, *_ = multipletests([row.p for row in rows[:-1]], method="holm")
    assert [row.p_holm for row in rows] == pytest.approx([*adjusted, None])
    assert 0.95 <= confidence <= 1 - 0.05 / 8
    for row, clear in zip(rows, rejected, strict=False):
        assert (row.verdict in ("better", "worse")) == clear
        assert (row.verdict == "better") == (row.difference.ci_low > 0)
        assert (row.verdict == "worse") == (row.difference.ci_high < 0)


@pytest.mark.parametrize(
    ("cases", "verdict"),
    [(1, "cannot tell"), (3, "cannot tell"), (6, "no clear change"), (60, "better")],
)
def test_a_gain_that_every_case_shares_still_needs_enough_cases(cases, verdict):
    labels = np.arange(cases) % 3 == 0
    aucs = over_cases(labels, np.zeros(cases), 1.0 * labels)
    assert judge([measure("", "", aucs, None, list)])[0][0].verdict == verdict


def test_a_fold_with_a_whole_class_cannot_tell():
    aucs = over_cases(*(data := scored(30)))
    row = measure("", "", aucs, None, lambda: [aucs.variance_among_folds(data[0])]).row
    assert (row.verdict, row.difference.reason) == ("cannot tell", "too few cases")


def test_sameness():
    scores = np.array([1e-12, 2e-12, 0.3, 0.3])
    assert sameness(scores, scores * (1 + 1e-9)) == "identical"
    assert sameness(scores, scores**2) == "same ranking"
    assert sameness(scores, scores[[1, 0, 2, 3]]) is None
