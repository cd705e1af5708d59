"""Intervals for any statistic that can be written as a function of weights on cases or slides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from lungtmb.stats.arrays import Floats, Numbers
from lungtmb.stats.estimate import ALPHA, Estimate

TAIL = ALPHA / 2
BATCH_ELEMENTS = 2**15  # bounds memory, and keeps a batch in the processor's cache
MOST_KEPT_WEIGHTS = 2**23  # of one bootstrap, at a byte each
# Without the one slide that holds every error, the logit is infinite and the interval [0, 1].
MAX_LOGIT_SHIFT = 2.0


@dataclass(frozen=True)
class Statistic:
    """A statistic as a function of weights on its sampling units, cases or slides.

    `evaluate` maps weights, draws x units, to one value a draw, NaN where there is none.
    """

    evaluate: Callable[[Floats], Floats]
    units: int
    support: int  # units that hold the class; of two classes, the one that fewer hold
    clustered: bool = False  # the units are slides
    lowest: float = 0.0  # the jackknife takes values to lie between this and 1

    def value(self) -> float:
        """The statistic of the data as they are, with every weight 1."""
        return float(self.evaluate(np.ones((1, self.units)))[0])


def with_interval(statistic: Statistic, draws: int, seed: int, if_undefined: str) -> Estimate:
    """The statistic's value with its 95% interval, or the reason `if_undefined`.

    The percentile bootstrap over cases; over slides, the jackknife with that beside it.
    """
    value = statistic.value()
    if np.isnan(value):
        return Estimate.undefined(if_undefined)
    if statistic.support < 2:
        unit = "slide or patient" if statistic.clustered else "case"
        return Estimate(value, reason=f"no interval: a class is confined to one {unit}")
    batches = bootstrap_weights(statistic.units, draws, seed)
    bootstrap = percentile_estimate(value, np.concatenate([*map(statistic.evaluate, batches)]))
    if not statistic.clustered:
        return bootstrap
    return replace(
        _jackknife_estimate(value, statistic),
        percentile_low=bootstrap.ci_low,
        percentile_high=bootstrap.ci_high,
        degenerate_draws=bootstrap.degenerate_draws,
    )


def bootstrap_weights(units: int, draws: int, seed: int, least: int = 1) -> Iterator[Floats]:
    """Batches of draws x units: how often each unit is picked when sampling with replacement.

    The draws are the same whatever the `least` size of a batch.
    """
    counts = _kept_counts if units * draws <= MOST_KEPT_WEIGHTS else _counts
    return (batch.astype(float) for batch in counts(units, draws, seed, least))


def percentile_estimate(value: float, drawn: Floats) -> Estimate:
    """`value` with the central 95% of the drawn values. NaN marks a degenerate draw."""
    usable = drawn[~np.isnan(drawn)]
    degenerate = len(drawn) - len(usable)
    if not len(usable):
        return Estimate(value, reason="no interval: no usable draw", degenerate_draws=degenerate)
    low, high = np.quantile(usable, [TAIL, 1 - TAIL]).tolist()
    return Estimate(value, low, high, degenerate_draws=degenerate)


def batch_sizes(draws: int, units: int, least: int = 1) -> list[int]:
    """The number of draws in each batch, so that a batch of draws x units stays small."""
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws}")
    size = max(least, BATCH_ELEMENTS // units)
    return [min(size, draws - done) for done in range(0, draws, size)]


def count_by_row(indices: Numbers, bins: int) -> Numbers:
    """`np.bincount` of every row at once."""
    rows = len(indices)
    flat = (indices + bins * np.arange(rows)[:, None]).ravel()
    return np.bincount(flat, minlength=rows * bins).reshape(rows, bins)


def ratio(numerator: Numbers, denominator: Numbers) -> Floats:
    """The quotient, which is NaN, without a warning, where the denominator is 0."""
    quotient = np.full(np.shape(numerator), np.nan)
    np.divide(numerator, denominator, out=quotient, where=denominator != 0)
    return quotient


def _counts(units: int, draws: int, seed: int, least: int) -> Iterator[Numbers]:
    rng = np.random.default_rng(seed)
    for size in batch_sizes(draws, units, least):
        yield count_by_row(rng.integers(units, size=(size, units)), units).astype(np.uint8)


@lru_cache(maxsize=64)
def _kept_counts(units: int, draws: int, seed: int, least: int) -> list[Numbers]:
    """Every model and measure of a subset draws the same cases, which costs more than an AUC."""
    return list(_counts(units, draws, seed, least))


def _jackknife_estimate(value: float, statistic: Statistic) -> Estimate:
    """`value` with the interval from leaving out one slide at a time, on the logit scale."""
    from scipy.special import expit, logit, stdtrit

    slides, lowest, span = statistic.units, statistic.lowest, 1 - statistic.lowest
    if not lowest < value < 1:
        return Estimate(value, value, value)
    replicates = statistic.evaluate(1 - np.eye(slides))
    if np.isnan(replicates).any():
        return Estimate(value, reason="no interval: undefined without one of the slides")
    centre = logit((value - lowest) / span)
    shifts = logit(np.clip((replicates - lowest) / span, 0, 1)) - centre
    error = np.sqrt((slides - 1) * shifts.clip(-MAX_LOGIT_SHIFT, MAX_LOGIT_SHIFT).var())
    margin = stdtrit(statistic.support - 1, 1 - TAIL) * error
    low, high = (lowest + span * expit([centre - margin, centre + margin])).tolist()
    # The round trip through the logit can carry a bound just past the value.
    return Estimate(value, min(low, value), max(high, value))
