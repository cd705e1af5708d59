"""What a table's row is about: which case, which tissue, or only a note under the table."""

import re
from collections.abc import Mapping

from lungtmb.tables import tcga
from lungtmb.tables.clinical import parse_name
from lungtmb.tables.values import is_missing

_OTHER_TISSUE = re.compile(r"normal|metasta|recurren|(prior|synchronous|subsequent) primary")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.IGNORECASE)
_NOTE = re.compile(r"\W*|.*: .*|\S+(\s+\S+){2,}")  # a rule, a label or a sentence


def is_summary(label: str) -> bool:
    return bool(_SUMMARY.fullmatch(label))


def is_footer(row: Mapping[str, str]) -> bool:
    has_values = any(text for field, text in row.items() if field != "case_id")
    label = row["case_id"]
    return is_summary(label) or bool(not has_values and _NOTE.fullmatch(label))


def case_of_row(row: Mapping[str, str]) -> str:
    if not is_missing(row["case_id"]):
        return tcga.case_of(row["case_id"]) or parse_name(row["case_id"])
    if case_id := tcga.case_of(row.get("sample", "")):  # Xena's samples with no clinical record
        return case_id
    raise ValueError("every row needs a case ID")


def is_primary_tumor(row: Mapping[str, str]) -> bool:
    return not (
        row.get("is_primary", "").casefold() == "false"
        or _OTHER_TISSUE.search(row.get("sample_type", "").casefold())
        or tcga.is_other_sample(row.get("sample", ""))
        or tcga.is_other_sample(row["case_id"])
    )
