"""The fields of a case and the units of burden. Light, so that `--help` answers at once."""

from typing import Literal

Unit = Literal["count", "per_megabase"]
CaseField = Literal[
    "case_id",
    "site",
    "age",
    "sex",
    "stage",
    "smoking",
    "mutation_count",
    "mutations_per_mb",
    "target",
    "split",
]
