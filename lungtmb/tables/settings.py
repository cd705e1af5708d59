"""How clinical tables are read."""

from typing import Annotated, Literal

from pydantic import Field

from lungtmb.settings import Settings

Unit = Literal["count", "per_megabase"]
CaseField = Literal[
    "case_id", "site", "age", "sex", "stage", "smoking", "mutation_count", "mutations_per_mb"
]


class TableSettings(Settings):
    unit: Unit
    zero_is_unknown: bool  # an exome with no mutations failed; a panel with none is real
    columns: dict[CaseField, Annotated[str, Field(min_length=1)]]
