"""Intervals and p-values for the coefficients of a penalised logistic regression."""

import numpy as np
from scipy.special import expit

from lungtmb.stats.arrays import Bools, Floats
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import batch_sizes, bootstrap_weights, percentile_estimate
from lungtmb.stats.significance import monte_carlo_p

MAX_NEWTON_STEPS = 50
TOLERANCE = 1e-7


def coefficient_inference(
    features: Floats,
    labels: Bools,
    inverse_penalty: float,
    contrasts: Floats,
    draws: int = 1000,
    seed: int = 0,
) -> list[tuple[Estimate, float]]:
    """An estimate and a two-sided p for each row of `contrasts`, a weighting of the coefficients.

    Intervals come from refitting on bootstrap samples of cases. For p, labels are drawn from the
    fitted model: it is the chance of a refit straying from the refits' mean by as much as the
    estimate lies from zero.
    """
    cases = len(labels)

    def effects(outcomes: Floats, weights: Floats) -> Floats:
        return refit(features, outcomes, weights, inverse_penalty)[:, 1:] @ contrasts.T

    observed, evenly = labels[None].astype(float), np.ones((1, cases))
    fitted = refit(features, observed, evenly, inverse_penalty)[0]
    chances, rng = expit(fitted[0] + features @ fitted[1:]), np.random.default_rng(seed)
    resampled = np.vstack([effects(observed, w) for w in bootstrap_weights(cases, draws, seed)])
    simulated = np.vstack(
        [
            effects((rng.random((size, cases)) < chances).astype(float), evenly)
            for size in batch_sizes(draws, cases)
        ]
    )
    simulated = simulated[~np.isnan(simulated).any(axis=1)]
    strays = abs(simulated - simulated.mean(axis=0))
    return [
        (percentile_estimate(value, resampled[:, i]), monte_carlo_p(strays[:, i], abs(value)))
        for i, value in enumerate((contrasts @ fitted[1:]).tolist())
    ]


def refit(features: Floats, outcomes: Floats, weights: Floats, inverse_penalty: float) -> Floats:
    """scikit-learn's `LogisticRegression` for many draws at once, by Newton's method.

    `outcomes` and `weights` broadcast to draws x cases. Each row of the result is an intercept
    and the coefficients, or NaN where a draw has one class or does not converge.
    """
    outcomes, weights = np.broadcast_arrays(outcomes, weights)
    x = np.insert(features, 0, 1, axis=1)
    terms = x.shape[1]
    products = (x[:, :, None] * x[:, None]).reshape(len(x), -1)
    penalty = np.diag([0, *[1 / inverse_penalty] * (terms - 1)])
    positives = (weights * outcomes).sum(axis=1)
    active = np.flatnonzero((positives > 0) & (positives < weights.sum(axis=1)))
    fits = np.full((len(weights), terms), np.nan)
    fits[active] = 0
    for _ in range(MAX_NEWTON_STEPS):
        if not len(active):
            break
        chance = expit(fits[active] @ x.T).clip(1e-12, 1 - 1e-12)
        gradient = (weights[active] * (chance - outcomes[active])) @ x + fits[active] @ penalty
        hessian = ((weights[active] * chance * (1 - chance)) @ products).reshape(-1, terms, terms)
        step = np.linalg.solve(hessian + penalty, gradient[..., None])[..., 0]
        fits[active] -= step
        active = active[abs(step).max(axis=1) > TOLERANCE]
    fits[active] = np.nan
    return fits
