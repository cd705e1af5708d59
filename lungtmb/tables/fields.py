"""The fields of a case and the units of burden. Light, so that `--help` answers at once."""

from typing import Literal, get_args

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
    "sample",
    "sample_type",
]
# With those of a slide list, and of a MAF.
FIELDS = (*get_args(CaseField), "slide", "slide_id", "source", "mpp", "exclude", "variant_class")

BOUND = "burden_bound"  # the column of cases for such as <1, whose burden is left empty
FROM_MAF = "counted_in_maf"  # a column that the cases have only if their counts come from MAF files
