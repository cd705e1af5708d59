"""Intervals and p-values for the coefficients of a penalised logistic regression."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lungtmb.stats.arrays import Bools, Floats, Integers, Numbers
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import batch_sizes, bootstrap_weights, percentile_estimate
from lungtmb.stats.significance import holm, holm_level, inverted_test, monte_carlo_p

MAX_NEWTON_STEPS = 50
TOLERANCE = 1e-7
LEAST_BATCH = 50  # draws; with fewer, the products of matrices wait on memory
MAX_LOG_ODDS = 30  # stands for a probability of exactly 0 or 1, which would have no variance


class Coefficient(NamedTuple):
    """An estimate with its two-sided p, and both again after Holm's adjustment over the rows."""

    estimate: Estimate
    p: float
    holm_estimate: Estimate
    p_holm: float


def coefficient_inference(
    features: Floats,
    labels: Bools,
    inverse_penalty: float,
    contrasts: Floats,
    draws: int = 1000,
    seed: int = 0,
) -> list[Coefficient]:
    """The inference for each row of `contrasts`, a weighting of the coefficients.

    Labels are drawn from the fitted model. p is the chance of a refit straying from the refits'
    mean by as many standard errors as the estimate lies from zero, and the interval is as wide as
    95% of those strays, so the two agree. The paper's interval, from refitting on bootstrap
    samples of cases, is beside it.
    """
    cases, observed, fits = len(labels), labels[None], LogisticFits(features, inverse_penalty)
    contrasts = np.insert(contrasts, 0, 0, axis=1)

    fitted = fits.fit(observed)
    weights = bootstrap_weights(cases, draws, seed, LEAST_BATCH)
    resampled = np.vstack([fits.fit(observed, each, start=fitted) for each in weights])
    rng, chances = np.random.default_rng(seed), fits.chances(fitted)
    sizes = batch_sizes(draws, cases, LEAST_BATCH)
    outcomes = (rng.random((size, cases)) < chances for size in sizes)
    simulated = np.vstack([fits.fit(each, start=fitted) for each in outcomes])
    simulated = simulated[~np.isnan(simulated).any(axis=1)]

    strays = abs((simulated - simulated.mean(axis=0)) @ contrasts.T)
    strays /= fits.standard_errors(simulated, contrasts)
    values, errors = contrasts @ fitted[0], fits.standard_errors(fitted, contrasts)[0]
    p_values = list(map(monte_carlo_p, strays.T, abs(values) / errors))
    adjusted, level, results = holm(p_values), holm_level(p_values), []
    for i, contrast in enumerate(contrasts):
        test = float(values[i]), errors[i], strays[:, i]
        papers = percentile_estimate(float(values[i]), resampled @ contrast)
        estimate = replace(
            inverted_test(*test),
            percentile_low=papers.ci_low,
            percentile_high=papers.ci_high,
            degenerate_draws=papers.degenerate_draws,
        )
        results.append(Coefficient(estimate, p_values[i], inverted_test(*test, level), adjusted[i]))
    return results


def logistic(log_odds: Floats) -> Floats:
    """The probabilities, never quite 0 or 1. SciPy's `expit` is slower to import and to run."""
    odds_against: Floats = np.exp(-log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
    return 1 / (1 + odds_against)


class LogisticFits:
    """scikit-learn's `LogisticRegression` of one table of features, for many draws at once.

    A fit is a row that holds an intercept, which has no penalty, and then the coefficients.
    """

    def __init__(self, features: Floats, inverse_penalty: float) -> None:
        self._x = np.insert(features, 0, 1, axis=1)
        self._penalty = np.diag([0, *[1 / inverse_penalty] * features.shape[1]])

    def fit(
        self, outcomes: Numbers, weights: Floats | float = 1.0, start: Floats | float = 0.0
    ) -> Floats:
        """A fit for each draw by Newton's method, or NaN if it has one class or does not converge.

        `outcomes` and `weights` broadcast to draws x cases. A `start` near the fits saves steps.
        """
        outcomes, weights = np.broadcast_arrays(outcomes, weights)
        positives = (weights * outcomes).sum(axis=1)
        usable = (positives > 0) & (positives < weights.sum(axis=1))
        fits = np.where(usable[:, None], start + np.zeros(len(self._penalty)), np.nan)
        active = np.flatnonzero(usable)
        for _ in range(MAX_NEWTON_STEPS):
            if not len(active):
                break
            chances, own = self.chances(fits[active]), weights[active]
            gradient = (own * (chances - outcomes[active])) @ self._x + fits[active] @ self._penalty
            hessian = self._information(own * chances * (1 - chances)) + self._penalty
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            fits[active] -= step
            active = active[abs(step).max(axis=1) > TOLERANCE]
        fits[active] = np.nan
        if np.any(start) and len(active):  # from afar, Newton's steps can overshoot
            fits[active] = self.fit(outcomes[active], weights[active])
        return fits

    def chances(self, fits: Floats) -> Floats:
        """Each case's probability under each fit."""
        return logistic(fits @ self._x.T)

    def standard_errors(self, fits: Floats, contrasts: Floats) -> Floats:
        """The standard error of each contrast under each fit, allowing for the penalty."""
        chances = self.chances(fits)
        information = self._information(chances * (1 - chances))
        influence = np.linalg.solve(information + self._penalty, contrasts.T)
        return np.asarray(np.sqrt((influence * (information @ influence)).sum(axis=1)))

    def _information(self, variances: Floats) -> Floats:
        """One terms x terms matrix for each row of `variances`."""
        terms = len(self._penalty)
        if len(variances) < terms:  # too few to repay the products, which could fill the memory
            return np.asarray((self._x.T * variances[:, None]) @ self._x)
        products, pair_at = self._products
        return (variances @ products).take(pair_at, axis=1)

    @cached_property
    def _products(self) -> tuple[Floats, Integers]:
        """Each case's product of each pair of terms, and where a matrix has that pair."""
        first, second = np.triu_indices(len(self._penalty))
        pair_at = np.empty(self._penalty.shape, np.intp)
        pair_at[first, second] = pair_at[second, first] = np.arange(len(first))
        return self._x[:, first] * self._x[:, second], pair_at
