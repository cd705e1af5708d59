"""A t test for a difference with several sources of noise, each measured on few or many units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, stdtr, stdtrit

from lungtmb.stats.arrays import Floats, Numbers
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.resampling import Statistic, batch_sizes

# Two networks often agree by luck, and the test would then borrow the cases' many degrees of
# freedom. So training noise is weighed at this upper confidence bound when those are counted.
TRAINING_BOUND = 0.75


@dataclass(frozen=True)
class Variance:
    """An estimated variance."""

    value: float
    freedom: int  # the degrees of freedom of its estimate

    def upper_bound(self, confidence: float) -> "Variance":
        """The variance at its one-sided upper confidence bound."""
        scale = self.freedom / float(chdtri(self.freedom, confidence))
        return Variance(self.value * scale, self.freedom)


@dataclass(frozen=True)
class Difference:
    """A difference of two AUCs, with its variance from the choice of cases and from training."""

    value: float
    sampling: Variance
    training: tuple[Variance, ...] = ()

    @property
    def error(self) -> float:
        """The standard error."""
        variance = sum(part.value for part in (self.sampling, *self.training))
        # Where every case shows the same gain, the evidence is that of a sign test.
        return float(np.sqrt(variance or self.value**2 / (self.sampling.freedom + 1)))

    @property
    def freedom(self) -> float:
        """The degrees of freedom of the t test."""
        bounds = [part.upper_bound(TRAINING_BOUND) for part in self.training]
        return satterthwaite([self.sampling, *bounds])

    @property
    def p(self) -> float:
        """The two-sided p-value."""
        return float(2 * stdtr(self.freedom, -abs(self.value) / self.error)) if self.value else 1.0

    def interval(self, alpha: float) -> Estimate:
        """The interval at level `alpha`, which excludes zero just when `p` is below `alpha`."""
        margin = float(stdtrit(self.freedom, 1 - alpha / 2)) * self.error
        return Estimate(self.value, max(self.value - margin, -1.0), min(self.value + margin, 1.0))


@dataclass(frozen=True)
class PairedAucs:
    """The AUCs of two models on the same cases or slides."""

    before: Statistic
    after: Statistic

    def difference(self, *training: Variance) -> Difference:
        """`after` less `before`, with its variances. Needs two or more units of each class."""
        spread = self._jackknife(np.arange(self.before.units))
        sampling = Variance(spread, self.before.support - 1)
        return Difference(self.after.value() - self.before.value(), sampling, training)

    def variance_among_folds(self, folds: Numbers) -> Variance:
        """The variance from leaving out each fold's cases, and so the network that scored them.

        NaN if a fold holds the whole of a class.
        """
        names, numbers = np.unique(folds, return_inverse=True)
        return Variance(self._jackknife(numbers), len(names) - 1)

    def _jackknife(self, blocks: Numbers) -> float:
        count = int(blocks.max()) + 1
        batches = np.split(np.arange(count), np.cumsum(batch_sizes(count, len(blocks)))[:-1])
        gains = np.concatenate([self._gain(1.0 * (blocks != out[:, None])) for out in batches])
        # Less its first entry, a constant has a variance of exactly zero.
        return float((count - 1) * (gains - gains[0]).var())

    def _gain(self, weights: Floats) -> Floats:
        return self.after.evaluate(weights) - self.before.evaluate(weights)


def satterthwaite(parts: Sequence[Variance]) -> float:
    """The degrees of freedom of a sum of variances."""
    spread = sum(part.value**2 / part.freedom for part in parts)
    if not spread:
        return min(part.freedom for part in parts)
    return sum(part.value for part in parts) ** 2 / spread


def variance_among_members(*ensembles: ArrayLike, averaged: bool = True) -> list[Variance]:
    """The variance of a difference between ensembles, from the AUCs of their two or more members.

    Unless they are `averaged`, it is that of a difference between one member of each.
    """
    aucs = [np.asarray(members, float) for members in ensembles]
    parts = [
        Variance(float(each.var(ddof=1)) / (len(each) if averaged else 1), len(each) - 1)
        for each in aucs
    ]
    if len({part.freedom for part in parts}) != 1:
        return parts
    # As in a balanced t test, equal sizes make it safe to pool the degrees of freedom.
    return [Variance(sum(part.value for part in parts), sum(part.freedom for part in parts))]
