"""Settings of the analyses beyond the headline metrics."""

from typing import Annotated

from pydantic import Field

from lungtmb.settings import Settings


class AnalysisSettings(Settings):
    calibration_bins: int = Field(ge=2)
    triage_sensitivities: list[Annotated[float, Field(gt=0, le=1)]]
    min_cases_per_class: int = Field(ge=2)
