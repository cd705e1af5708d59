"""How a reader sees the levels of a category, which the tables hold as codes."""

from lungtmb.report.wording import NamedTarget, Row
from lungtmb.tmb.blocks import Kind, input_of, level_of, of_kind

LEVEL_NAMES = {
    "stage": {"1": "I", "2": "II", "3": "III", "4": "IV"},
    "smoking": {
        "former_over_15y": "quit over 15 years ago",
        "former_within_15y": "quit within 15 years",
        "former": "quit, time unspecified",
    },
}


def level_label(category: str, level: str) -> str:
    """How a level is shown, such as "II" for stage 2. The user's own stay as they are."""
    return LEVEL_NAMES.get(category, {}).get(level, level)


def subgroup_cells(row: Row) -> dict[str, str]:
    """The cells that name the subgroup of a row with `by` and `group`."""
    by = row["by"] if of_kind(Kind.DECLARED, [row["by"]]) else row["by"].capitalize()
    return {"By": by, "Group": level_label(row["by"], row["group"])}


def term_label(column: str, target: NamedTarget) -> str:
    """How a regression's column is shown, such as "genes.KRAS: G12C" for one declared level."""
    level = level_of(column)
    return f"{input_of(column)}: {level}" if level else target.label(column)
