"""How clinical tables are read."""

from typing import Annotated

from pydantic import Field

from lungtmb.settings import Settings
from lungtmb.tables.fields import CaseField, Unit

# It becomes part of names such as EGFR-positive, in pages and spreadsheets.
TargetName = Annotated[str, Field(pattern=r"^[^\W_][\w .-]*$", max_length=40)]
Spelling = Annotated[str, Field(pattern=r"[^\s_]")]  # an empty cell is always unknown


class TableSettings(Settings):
    unit: Unit
    zero_is_unknown: bool | None  # None leaves it to the unit
    columns: dict[CaseField, Annotated[str, Field(min_length=1)]]
    target: TargetName | None = None  # a binary column, which takes the place of TMB
    target_values: dict[Spelling, bool | None] = Field(default_factory=dict)

    @property
    def keeps_zeros(self) -> bool:
        """An exome with a count of 0 failed, while a panel's 0 per megabase is real."""
        if self.zero_is_unknown is None:
            return self.unit == "per_megabase"
        return not self.zero_is_unknown

    @property
    def headings(self) -> dict[CaseField, str]:
        """The user's own. The target's name is its heading, unless `columns` gives another."""
        return {"target": self.target, **self.columns} if self.target else self.columns
