"""Intervals and p-values for the coefficients of a penalised logistic regression."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lungtmb.stats.arrays import Bools, Floats
from lungtmb.stats.differences import holm_level
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import batch_sizes, bootstrap_weights, percentile_estimate
from lungtmb.stats.significance import holm, inverted_test, monte_carlo_p

MAX_NEWTON_STEPS = 50
TOLERANCE = 1e-7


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
    cases, observed, evenly = len(labels), labels[None].astype(float), np.ones(1)
    x, penalty = _with_intercept(features, inverse_penalty)
    contrasts = np.insert(contrasts, 0, 0, axis=1)

    def standard_errors(fits: Floats) -> Floats:
        chance = expit(fits @ x.T)
        information = _information(x, chance * (1 - chance))
        influence = np.linalg.solve(information + penalty, contrasts.T)
        return np.asarray(np.sqrt((influence * (information @ influence)).sum(axis=1)))

    fitted = refit(features, observed, evenly, inverse_penalty)
    weights = bootstrap_weights(cases, draws, seed)
    resampled = np.vstack([refit(features, observed, each, inverse_penalty) for each in weights])
    rng, chances = np.random.default_rng(seed), expit(fitted @ x.T)
    outcomes = (rng.random((size, cases)) < chances for size in batch_sizes(draws, cases))
    simulated = np.vstack([refit(features, 1.0 * y, evenly, inverse_penalty) for y in outcomes])
    simulated = simulated[~np.isnan(simulated).any(axis=1)]

    strays = abs((simulated - simulated.mean(axis=0)) @ contrasts.T) / standard_errors(simulated)
    values, errors = contrasts @ fitted[0], standard_errors(fitted)[0]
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


def refit(features: Floats, outcomes: Floats, weights: Floats, inverse_penalty: float) -> Floats:
    """scikit-learn's `LogisticRegression` for many draws at once, by Newton's method.

    `outcomes` and `weights` broadcast to draws x cases. Each row of the result is an intercept
    and the coefficients, or NaN where a draw has one class or does not converge.
    """
    outcomes, weights = np.broadcast_arrays(outcomes, weights)
    x, penalty = _with_intercept(features, inverse_penalty)
    positives = (weights * outcomes).sum(axis=1)
    active = np.flatnonzero((positives > 0) & (positives < weights.sum(axis=1)))
    fits = np.full((len(weights), x.shape[1]), np.nan)
    fits[active] = 0
    for _ in range(MAX_NEWTON_STEPS):
        if not len(active):
            break
        chance = expit(fits[active] @ x.T).clip(1e-12, 1 - 1e-12)
        gradient = (weights[active] * (chance - outcomes[active])) @ x + fits[active] @ penalty
        hessian = _information(x, weights[active] * chance * (1 - chance)) + penalty
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        fits[active] -= step
        active = active[abs(step).max(axis=1) > TOLERANCE]
    fits[active] = np.nan
    return fits


def _with_intercept(features: Floats, inverse_penalty: float) -> tuple[Floats, Floats]:
    """The design matrix, and the penalty's matrix, which spares the intercept."""
    penalty = np.diag([0, *[1 / inverse_penalty] * features.shape[1]])
    return np.insert(features, 0, 1, axis=1), penalty


def _information(x: Floats, variances: Floats) -> Floats:
    """One terms x terms matrix for each row of `variances`."""
    products = (x[:, :, None] * x[:, None]).reshape(len(x), -1)
    return (variances @ products).reshape(-1, x.shape[1], x.shape[1])
