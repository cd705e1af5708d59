import json

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import t
from sklearn.metrics import roc_auc_score

from lungtmb.stats import Estimate, auc, one_vs_rest_aucs, resampling
from lungtmb.stats.resampling import bootstrap_weights
from lungtmb.stats.roc import auc_over_cases, auc_over_slides

SLIDES = 8


@pytest.fixture
def cells():
    """Tied scores. The last two slides have no positives."""
    rng = np.random.default_rng(0)
    slides = np.repeat(np.arange(SLIDES), rng.integers(20, 50, SLIDES))
    labels = (rng.random(len(slides)) < 0.4) & (slides < SLIDES - 2)
    scores = labels + rng.normal(size=len(slides)) + rng.normal(0, 0.5, SLIDES)[slides]
    return labels, scores.round(1), slides


def drawn_weights(units, draws):
    return np.concatenate(list(bootstrap_weights(units, draws, seed=0)))


def test_draws_of_cases_equal_scikit_learn(cells):
    labels, scores, _ = cells
    weights = drawn_weights(len(labels), 40)
    expected = [roc_auc_score(labels, scores, sample_weight=row) for row in weights]
    estimate = auc(labels, scores, draws=40)
    assert (weights.sum(axis=1) == len(labels)).all()
    assert auc_over_cases(labels, scores).evaluate(weights) == pytest.approx(expected)
    assert estimate.value == pytest.approx(roc_auc_score(labels, scores))
    assert [estimate.ci_low, estimate.ci_high] == pytest.approx(
        np.percentile(expected, [2.5, 97.5])
    )


def test_draws_of_slides_equal_scikit_learn(cells):
    labels, scores, slides = cells
    weights = drawn_weights(SLIDES, 40)
    expected = [roc_auc_score(labels, scores, sample_weight=row[slides]) for row in weights]
    by_slide = [np.flatnonzero(slides == slide) for slide in range(SLIDES)]
    estimate = auc(labels, scores, slides, draws=40)
    assert auc_over_slides(labels, scores, by_slide).evaluate(weights) == pytest.approx(expected)
    assert [estimate.percentile_low, estimate.percentile_high] == pytest.approx(
        np.percentile(expected, [2.5, 97.5])
    )


def test_interval_over_slides_is_the_logit_jackknife(cells):
    labels, scores, slides = cells
    left_out = [roc_auc_score(labels[slides != s], scores[slides != s]) for s in range(SLIDES)]
    slides_with_class = SLIDES - 2
    margin = t.ppf(0.975, slides_with_class - 1) * np.sqrt((SLIDES - 1) * logit(left_out).var())
    centre = logit(roc_auc_score(labels, scores))
    estimate = auc(labels, scores, slides)
    assert [estimate.ci_low, estimate.ci_high] == pytest.approx(
        expit([centre - margin, centre + margin])
    )


def test_batch_size_does_not_change_the_interval(cells, monkeypatch):
    labels, scores, _ = cells
    expected = auc(labels, scores, draws=50)
    monkeypatch.setattr(resampling, "BATCH_ELEMENTS", 1)
    assert auc(labels, scores, draws=50) == expected
    assert auc(labels, scores, draws=50, seed=1) != expected


@pytest.mark.parametrize("name", [str, float, lambda s: ("site", s), lambda s: s or None])
def test_slides_may_have_any_hashable_name(cells, name):
    labels, scores, slides = cells
    assert auc(labels, scores, [name(s) for s in slides]) == auc(labels, scores, slides)


@pytest.mark.parametrize("value", [0, 1])
def test_perfect_separation_gives_a_point(cells, value):
    labels, _, slides = cells
    estimate = auc(labels, labels == value, slides)
    assert (estimate.value, estimate.ci_low, estimate.ci_high) == (value, value, value)


def test_errors_on_one_slide_leave_the_interval_informative(cells):
    labels, _, slides = cells
    scores = labels.astype(float)
    scores[[labels.argmax(), labels.argmin()]] = 0.4, 0.6  # one wrong pair, on the first slide
    estimate = auc(labels, scores, slides)
    assert 0.95 < estimate.ci_low < estimate.value < estimate.ci_high < 1


def test_a_class_on_one_slide_has_a_value_but_no_interval(cells):
    labels, scores, slides = cells
    labels &= slides == 0
    assert auc(labels, scores, slides).to_json() == {
        "value": pytest.approx(roc_auc_score(labels, scores)),
        "ci_low": None,
        "ci_high": None,
        "reason": "no interval: a class is confined to one slide or patient",
    }


@pytest.mark.parametrize("labels", [[], [1, 1, 1], [0, 0, 0]])
@pytest.mark.parametrize("clustered", [False, True])
def test_without_both_classes_there_is_only_a_reason(labels, clustered):
    numbers = range(len(labels))
    estimate = auc(labels, numbers, numbers if clustered else None)
    assert estimate == Estimate.undefined("needs both positives and negatives")


def test_draws_that_miss_a_class_are_counted():
    missed = (drawn_weights(20, 200)[:, :2].sum(axis=1) == 0).sum()
    assert auc(np.arange(20) < 2, np.arange(20) % 7, draws=200).degenerate_draws == missed > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0.5, np.nan]), "scores must not contain NaN"),
        (([0, 1], [0.5]), "2 labels, 1 scores"),
        (([0, 1], [0, 1], ["a"]), "2 items, 1 groups"),
        (([0, 1], [0, 1], [1.0, np.nan]), "groups"),
        (([0, 2], [0, 1]), "labels must be 0 or 1"),
        (([0, 1], [[0, 1], [1, 0]]), "scores must be 1-dimensional"),
        (([0, 0, 1, 1], [0, 1, 2, 3], None, 0), "draws"),
    ],
)
def test_malformed_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        auc(*arguments)


def test_json_holds_plain_numbers_and_only_the_extras_that_apply(cells):
    over_cases, over_slides = auc(*cells[:2]).to_json(), auc(*cells).to_json()
    assert list(over_cases) == ["value", "ci_low", "ci_high"]
    assert list(over_slides) == [*over_cases, "percentile_low", "percentile_high"]
    assert {type(number) for number in over_slides.values()} == {float}
    assert json.loads(json.dumps(over_slides, allow_nan=False)) == over_slides


def test_one_vs_rest_averages_the_classes_that_are_present():
    rng = np.random.default_rng(0)
    labels, slides = rng.integers(3, size=240), np.repeat(np.arange(SLIDES), 30)
    scores = np.eye(4)[labels] + rng.normal(size=(240, 4))
    by_class, mean = one_vs_rest_aucs(labels, scores, slides, draws=20, seed=0)
    drawn = [
        roc_auc_score(np.eye(3)[labels], scores[:, :3], sample_weight=row[slides])
        for row in drawn_weights(SLIDES, 20)
    ]
    assert by_class == [auc(labels == k, scores[:, k], slides, draws=20) for k in range(4)]
    assert by_class[3].value is None
    assert mean.value == pytest.approx(np.mean([each.value for each in by_class[:3]]))
    assert mean.ci_low < mean.value < mean.ci_high
    assert mean.percentile_low == pytest.approx(np.percentile(drawn, 2.5))


def test_the_mean_has_no_jackknife_interval_when_a_class_is_on_one_slide():
    labels, slides = np.r_[2, np.arange(39) % 2], np.arange(40) // 5
    _, mean = one_vs_rest_aucs(labels, np.random.default_rng(0).random((40, 3)), slides)
    assert mean.value is not None
    assert mean.ci_low is None
    assert "no interval" in mean.reason


@pytest.mark.parametrize("labels", [[], [1, 1]])
def test_one_vs_rest_needs_two_classes(labels):
    by_class, mean = one_vs_rest_aucs(labels, np.ones((len(labels), 3)), labels)
    assert [each.value for each in [*by_class, mean]] == [None] * 4


def test_one_vs_rest_refuses_a_label_without_a_column():
    with pytest.raises(ValueError, match="up to 1"):
        one_vs_rest_aucs([0, 2], np.eye(2))
