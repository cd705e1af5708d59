"""The form in which every statistic is reported, and the settings of its random draws."""

from dataclasses import asdict, dataclass
from typing import Self

from pydantic import PositiveInt

from lungtmb.settings import Seed, Settings

ALPHA = 0.05  # the level of every test and interval


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. What cannot be computed is None, and `reason` says why.

    Over slides the interval is the jackknife's, and `percentile_low` and `percentile_high` hold
    the paper's. `degenerate_draws` counts bootstrap draws dropped because they had no value.
    """

    value: float | None
    ci_low: float | None = None
    ci_high: float | None = None
    reason: str | None = None
    degenerate_draws: int = 0
    percentile_low: float | None = None
    percentile_high: float | None = None

    @classmethod
    def undefined(cls, reason: str) -> Self:
        """An estimate with no value, for this reason."""
        return cls(None, reason=reason)

    def to_json(self) -> dict[str, float | int | str | None]:
        """The value and interval always; any other field only where it applies."""
        fields = asdict(self) | {"degenerate_draws": self.degenerate_draws or None}
        return {
            name: field
            for name, field in fields.items()
            if field is not None or name in ("value", "ci_low", "ci_high")
        }


class StatisticsSettings(Settings):
    """The seed and the number of draws of bootstraps and permutation tests."""

    seed: Seed
    draws: PositiveInt
