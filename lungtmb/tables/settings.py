"""How tables are read."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from lungtmb.settings import Settings
from lungtmb.tables.fields import FIELDS, CaseField, Unit

# It becomes part of names such as EGFR-positive, in pages and spreadsheets.
TargetName = Annotated[str, Field(pattern=r"^[^\W_][\w .-]*$", max_length=40)]
Spelling = Annotated[str, Field(pattern=r"[^\s_]")]  # an empty cell is always unknown
Meaning = str | bool | int | float | None  # as a cell would spell it; None is unknown


class Reading(Settings):
    """What the user says of their tables: headings, spellings, and which part of them to read."""

    columns: dict[CaseField, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    values: dict[str, dict[Spelling, Meaning]] = Field(default_factory=dict)  # by field
    sheet: str | list[str] | None = None
    where: dict[Spelling, Spelling | list[Spelling]] = Field(default_factory=dict)  # by heading

    @model_validator(mode="after")
    def _names_real_fields(self) -> Self:
        for field in self.values:
            if field not in FIELDS and "." not in field:
                raise ValueError(
                    f"values: there is no field {field!r}. Use one of {', '.join(FIELDS)}, "
                    "or a declared feature such as genes.TP53"
                )
        return self

    @property
    def headings(self) -> dict[CaseField, str]:
        """The user's own heading for each field that has one."""
        return self.columns

    @property
    def meanings(self) -> dict[str, dict[str, Meaning]]:
        """For each field, what the user's own spellings mean."""
        return self.values

    @property
    def worksheets(self) -> list[str]:
        """The worksheets to read, or none if the user named none."""
        return _listed(self.sheet or [])

    @property
    def conditions(self) -> dict[str, list[str]]:
        """For each heading, the values of which a selected row has one."""
        return {heading: _listed(values) for heading, values in self.where.items()}


AS_WRITTEN = Reading()


class TableSettings(Reading):
    """The `tables` section of `params.yaml`: how tables are read, and what is predicted."""

    unit: Unit
    zero_is_unknown: bool | None  # None leaves it to the unit, but TCGA's zeros are unknown
    target: TargetName | None = None  # a binary column, which takes the place of TMB
    target_values: dict[Spelling, bool | None] = Field(default_factory=dict)  # as values.target

    @classmethod
    def of(
        cls, reading: Reading, unit: Unit, keep_zeros: bool | None, target: str | None = None
    ) -> Self:
        """The settings that a command's options give."""
        given = reading.model_dump(include=set(Reading.model_fields))
        zero_is_unknown = None if keep_zeros is None else not keep_zeros
        return cls(unit=unit, zero_is_unknown=zero_is_unknown, target=target, **given)

    @property
    def keeps_zeros(self) -> bool:
        """Whether a burden of 0 is a real value.

        An exome with a count of 0 failed, while a panel's 0 per megabase is real.
        """
        if self.zero_is_unknown is None:
            return self.unit == "per_megabase"
        return not self.zero_is_unknown

    @property
    def headings(self) -> dict[CaseField, str]:
        # The target's name is its heading, unless `columns` gives another.
        return {"target": self.target, **self.columns} if self.target else self.columns

    @property
    def meanings(self) -> dict[str, dict[str, Meaning]]:
        return self.values | {"target": {**self.target_values, **self.values.get("target", {})}}


def _listed(one_or_more: str | list[str]) -> list[str]:
    return [one_or_more] if isinstance(one_or_more, str) else one_or_more
