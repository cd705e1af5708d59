"""The `synthesize` section of `params.yaml`, and the random streams that its seed gives."""

import hashlib
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from lungtmb.settings import Seed, Settings


class SyntheticSettings(Settings):
    """The seed and the size of the synthetic cohort."""

    seed: Seed
    cases: Annotated[int, Field(ge=1, le=9999)]
    annotated_cases: Annotated[int, Field(ge=0)]  # the first of `cases`
    external_cases: Annotated[int, Field(ge=0, le=9999)]  # all annotated, none with a count
    sites: Annotated[int, Field(ge=1, le=500)]
    slide_um: Annotated[int, Field(ge=256, le=8000)]  # the typical side of a slide

    @model_validator(mode="after")
    def _annotated_cases_exist(self) -> Self:
        if self.annotated_cases > self.cases:
            raise ValueError(
                f"annotated_cases ({self.annotated_cases}) exceeds cases ({self.cases})"
            )
        return self


def random_stream(seed: int, *names: str) -> np.random.Generator:
    """A random generator that depends only on the seed and these names."""
    digest = hashlib.sha256("/".join((str(seed), *names)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
