"""The `statistics` section of `params.yaml`."""

from pydantic import PositiveInt

from lungtmb.settings import Seed, Settings


class StatisticsSettings(Settings):
    seed: Seed
    draws: PositiveInt
