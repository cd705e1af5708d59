import numpy as np
import pytest
from scipy.stats import t
from statsmodels.stats import inter_rater

from lungtmb.stats import Estimate, consensus_share, fleiss_kappa
from lungtmb.stats.resampling import bootstrap_weights

SLIDES = np.repeat(np.arange(10), 30)


def simulated_ratings(raters=3, accuracy=0.7):
    rng = np.random.default_rng(0)
    truth, guesses = rng.integers(4, size=(300, 1)), rng.integers(4, size=(300, raters))
    return np.where(rng.random(guesses.shape) < accuracy, truth, guesses)


def reference_kappa(ratings):
    return inter_rater.fleiss_kappa(inter_rater.aggregate_raters(ratings)[0])


@pytest.mark.parametrize("raters", [2, 3, 5])
@pytest.mark.parametrize("groups", [None, SLIDES])
def test_kappa_equals_statsmodels(raters, groups):
    ratings = simulated_ratings(raters)
    assert fleiss_kappa(ratings, groups).value == pytest.approx(reference_kappa(ratings))


def test_draws_of_slides_equal_statsmodels():
    ratings = simulated_ratings()
    counts = next(bootstrap_weights(10, draws=20, seed=0)).astype(int)
    drawn = [reference_kappa(ratings.repeat(row[SLIDES], axis=0)) for row in counts]
    estimate = fleiss_kappa(ratings, SLIDES, draws=20)
    assert [estimate.percentile_low, estimate.percentile_high] == pytest.approx(
        np.percentile(drawn, [2.5, 97.5])
    )


@pytest.mark.parametrize("accuracy", [0, 0.7])
def test_interval_over_slides_is_the_jackknife_of_fishers_z(accuracy):
    ratings = simulated_ratings(accuracy=accuracy)
    left_out = [reference_kappa(ratings[slide != SLIDES]) for slide in range(10)]
    margin = t.ppf(0.975, 9) * np.sqrt(9 * np.arctanh(left_out).var())
    centre = np.arctanh(reference_kappa(ratings))
    estimate = fleiss_kappa(ratings, SLIDES)
    assert [estimate.ci_low, estimate.ci_high] == pytest.approx(
        np.tanh([centre - margin, centre + margin])
    )


def test_items_count_equally_whatever_their_number_of_ratings():
    observed, share_of_zero = (1 + 1 / 3 + 1) / 3, (1 + 2 / 3 + 0) / 3
    chance = share_of_zero**2 + (1 - share_of_zero) ** 2
    estimate = fleiss_kappa([[0, 0, -1], [0, 0, 1], [-1, 1, 1]])
    assert estimate.value == pytest.approx((observed - chance) / (1 - chance))


def test_a_slide_with_one_rater_changes_nothing():
    ratings = simulated_ratings()
    ratings[:30, 1:] = -1
    assert fleiss_kappa(ratings, SLIDES) == fleiss_kappa(ratings[30:], SLIDES[30:])
    assert consensus_share(ratings, 1, SLIDES) == consensus_share(ratings[30:], 1, SLIDES[30:])


@pytest.mark.parametrize(("pair", "kappa"), [([[0, 0], [1, 1]], 1), ([[0, 1], [1, 0]], -1)])
def test_kappa_at_its_bounds_gives_a_point(pair, kappa):
    estimate = fleiss_kappa(pair * 3, groups="aabbcc")
    assert (estimate.value, estimate.ci_low, estimate.ci_high) == (kappa, kappa, kappa)


@pytest.mark.parametrize(
    ("ratings", "reason"),
    [
        ([], "no item has two or more ratings"),
        ([[0], [1]], "no item has two or more ratings"),
        ([[0, -1], [-1, 1]], "no item has two or more ratings"),
        ([[2, 2, 2], [2, 2, -1]], "all ratings are of one category"),
    ],
)
def test_undefined_kappa_has_a_reason(ratings, reason):
    assert fleiss_kappa(ratings) == Estimate.undefined(reason)
    assert fleiss_kappa(ratings, range(len(ratings))) == Estimate.undefined(reason)


@pytest.mark.parametrize("ratings", [[0, 1], [[0.5, 1]], [[np.nan, 1]]])
def test_malformed_ratings_are_refused(ratings):
    with pytest.raises(ValueError, match="ratings must"):
        fleiss_kappa(ratings)


def test_consensus_is_among_items_given_the_label():
    ratings = [[1, 1, 1], [1, 1, -1], [1, 1, 0], [0, 2, 1], [0, 0, 0], [1, -1, -1]]
    assert consensus_share(ratings, 1).value == 2 / 4
    assert consensus_share(ratings, 2).value == 0
    assert consensus_share(ratings, 3) == Estimate.undefined("no rater gave this label")
    with pytest.raises(ValueError, match="class index"):
        consensus_share(ratings, -1)
