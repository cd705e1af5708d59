"""Names and numbers as a reader sees them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lungtmb.cohort.target import Target
from lungtmb.evaluation.question import CLINICAL_MODEL
from lungtmb.evaluation.tmb import CHANCE_AUC
from lungtmb.models.registry import image_model, weakly_supervised_models
from lungtmb.stats.estimate import ALPHA
from lungtmb.tmb.blocks import Feature, Kind, input_of, level_of, of_kind
from lungtmb.tmb.settings import WITH_CLINICAL

Row = Mapping[str, Any]
UNDEFINED = "n/a"
MOST_DIGITS = 8  # anything finer is the rounding error of the arithmetic
NO_SPREAD = "every resample gives this"  # as when no error was seen, which is not certainty
LEVEL_NAMES = {  # where the tables hold a code
    "stage": {"1": "I", "2": "II", "3": "III", "4": "IV"},
    "smoking": {
        "former_over_15y": "quit over 15 years ago",
        "former_within_15y": "quit within 15 years",
        "former": "quit, time unspecified",
    },
}
MODEL_NAMES = {
    "clinical": "Clinical",
    "histology": "Patterns alone",
    "lungcnn_tmb": "LungCNN-{target}",
    "ws_tmb": "WS-{target}",
    "hybrid": "Hybrid",
    "selected": "Selected features",
    **{name: model.title for name, model in weakly_supervised_models().items()},
    **{
        name + WITH_CLINICAL: f"{model.title} with clinical"
        for name, model in weakly_supervised_models().items()
        if model.adds_regressions
    },
}
NAMES = MODEL_NAMES | {
    "development": "Development",
    "tmb_train": "{target}-Train",
    "test": "{target}-Test",
    "unseen_sites": "Unseen sites",
    "sex_male": "male sex",
    "smoking_current": "current smoker",
    **{f"smoking_{level}": name for level, name in LEVEL_NAMES["smoking"].items()},
    "spatial_leukocytes_near_tumor": "leukocytes near tumour",
    "spatial_tumor_near_leukocytes": "tumour near leukocytes",
    "spatial_necrosis_at_border": "necrosis at tumour border",
    "spatial_border_mm_per_mm2": "tumour border density",
    "spatial_pattern_entropy_bits": "pattern entropy",
    "spatial_pattern_mixing": "pattern mixing",
}
BLOCKS = {
    Kind.CLINICAL: "clinical data",
    Kind.FRACTION: "tissue patterns",
    Kind.SPATIAL: "spatial features",
}
UNITS = {"count": "mutations", "per_megabase": "mutations per megabase"}


@dataclass(frozen=True)
class NamedTarget(Target):
    """What a study predicts, with the labels that bear its name, such as TMB-Test or EGFR-Test."""

    encoders: tuple[str, ...] = ()  # the study's names for them

    def label(self, name: str) -> str:
        """How a subset or feature is shown. The user's own names stay as they are."""
        if (feature := Feature.of(name)).kind is Kind.FRACTION:
            return f"{feature.name} fraction"
        if (encoder := name.removesuffix(WITH_CLINICAL)) != name and encoder in self.encoders:
            return f"{image_model(encoder).title} with clinical"
        return NAMES[name].replace("{target}", self.name) if name in NAMES else name

    def test_cases(self, count: int) -> str:
        """How a number of the cases that test a model is shown."""
        return counted(count, "held-out case")

    def model_label(self, name: str) -> str:
        """How a model is shown. A user's may bear the name of a subset or feature, as `test`."""
        is_known = name in MODEL_NAMES or name.removesuffix(WITH_CLINICAL) in self.encoders
        return self.label(name) if is_known else name

    def model_in_prose(self, name: str) -> str:
        """How a model is named inside a sentence."""
        return "the clinical model" if name == CLINICAL_MODEL else self.model_label(name)

    def uses(self, model: str, inputs: Iterable[str]) -> str:
        """A clause on a model's inputs, such as "Hybrid uses tissue patterns and clinical data"."""
        return f"{self.model_label(model)} uses {inputs_in_words(inputs)}"

    def outcome(self, threshold: float | None, unit: str | None) -> str:
        """What a probability is of, such as "323 mutations or more"."""
        if self.column or not unit:
            return f"{self.high} status"
        return f"{threshold:g} {UNITS[unit]} or more"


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


def inputs_in_words(inputs: Iterable[str]) -> str:
    """What a regression's inputs are, such as "tissue patterns and clinical data"."""
    return listed(dict.fromkeys(_block_in_words(Feature.of(name)) for name in inputs))


def listed(items: Iterable[str]) -> str:
    """Items as in a sentence: "a, b and c"."""
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 case" or "1,200 cases"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def undefined(reason: str) -> str:
    """The text that stands for a missing figure, with its reason."""
    return f"{UNDEFINED}: {cause(reason)}"


def cause(reason: str) -> str:
    """An estimate's reason, without a leading "no interval"."""
    return reason.removeprefix("no interval: ")


def number(value: float, digits: int = 2) -> str:
    """A number with a true minus sign, and none before a zero."""
    return f"{value:z.{digits}f}".replace("-", "\N{MINUS SIGN}")


def interval(low: float, high: float, digits: int = 2, null: float = 0) -> str:
    """An interval, such as "[0.53, 0.72]". No end is rounded to `null`, the value of no effect."""
    return f"[{', '.join(number(end, bound_digits(end, digits, null)) for end in (low, high))}]"


def bound_digits(bound: float, digits: int, null: float = 0) -> int:
    """The digits, or as many more as it takes to tell an interval's end from `null`."""
    while round(bound, digits) == null != round(bound, MOST_DIGITS):
        digits += 1
    return digits


def estimate(row: Row, digits: int = 2, null: float = 0) -> str:
    """A value with its interval or the reason why it has none, from an `Estimate`'s fields."""
    if pd.isna(row.get("value")):
        return undefined(row["reason"])
    value = number(row["value"], digits)
    if pd.isna(row["ci_low"]):
        return f"{value} ({row['reason']})"
    if row["ci_low"] == row["ci_high"]:
        return f"{value} (no interval: {NO_SPREAD})"
    # Draws belong to the bootstrap, so over slides they are counted beside its interval.
    remark = _dropped_draws(row) if pd.isna(row.get("percentile_low")) else ""
    return f"{value} {interval(row['ci_low'], row['ci_high'], digits, null)}{remark}"


def auc_estimate(row: Row) -> str:
    """An AUC as `estimate` words it, with no end of its interval rounded to chance."""
    return estimate(row, null=CHANCE_AUC)


def auc_and_cases(row: Row) -> str:
    """A table's cell: an AUC, above the number of `cases` that it was measured on."""
    return estimate_and_cases(row, null=CHANCE_AUC)


def estimate_and_cases(row: Row, digits: int = 2, null: float = 0) -> str:
    """A table's cell: the estimate, above the number of `cases` that it was measured on."""
    return f"{estimate(row, digits, null)}\n{counted(row['cases'], 'case')}"


def estimate_of_test(row: Row, null: float = 0) -> str:
    """A `test_interval`, with its level unless that is 95%: "0.08 [90%: 0.01, 0.15]"."""
    text = estimate(row, null=null)
    return text if row["level"] == 1 - ALPHA else text.replace("[", f"[{row['level']:.0%}: ", 1)


def prefixed_estimate(row: Row, name: str, reason: str, null: float = 0) -> str:
    """As `estimate`, from the columns `<name>`, `<name>_low` and `<name>_high`."""
    ends = {"ci_low": row.get(f"{name}_low"), "ci_high": row.get(f"{name}_high")}
    return estimate({"value": row.get(name), "reason": reason, **ends}, null=null)


def percentile_interval(row: Row, digits: int = 2) -> str:
    """An estimate's percentile bootstrap interval, or the reason why it has none."""
    if pd.isna(row.get("percentile_low")):
        reason = "no usable draw" if pd.isna(row.get("reason")) else row["reason"]
        return undefined(reason)
    if row["percentile_low"] == row["percentile_high"]:
        return undefined(NO_SPREAD)
    return interval(row["percentile_low"], row["percentile_high"], digits) + _dropped_draws(row)


def p_value(p: float | None, reason: str) -> str:
    """A p-value, never rounded to 0 or across the level of significance, or else the reason."""
    if p is None or pd.isna(p):
        return undefined(reason)
    if 0 < abs(p - ALPHA) < 0.0005:
        return f"{p:.5f}"  # three digits would hide which side it is on
    return f"{p:.3f}" if p >= 0.0005 else f"{p:.1g}"


def holm_result(row: Row, null: float = 0) -> str:
    """A row's `p_holm`, above the interval from `holm_low` to `holm_high` that agrees with it."""
    p = p_value(row.get("p_holm"), row.get("reason", ""))
    if pd.isna(row.get("holm_low")):
        return p
    return f"{p}\n{interval(row['holm_low'], row['holm_high'], null=null)}"


def tabulate(values: pd.DataFrame, cells: Callable[[Row], dict[str, str]]) -> pd.DataFrame:
    """A table of text, with the `cells` of each row of `values`."""
    return pd.DataFrame([cells(row) for row in values.to_dict("records")])


def by_subset(
    target: NamedTarget,
    values: pd.DataFrame,
    keys: Callable[[Row], dict[str, str]],
    cell: Callable[[Row], str] = estimate,
    why_absent: str = "no case",
) -> pd.DataFrame:
    """A table of text with one line for each distinct `keys`, and the subsets side by side."""
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in values.to_dict("records"):
        line = lines.setdefault(tuple(keys(row).values()), keys(row))
        line[target.label(row["subset"])] = cell(row)
    return pd.DataFrame(lines.values()).fillna(undefined(why_absent))


def _block_in_words(feature: Feature) -> str:
    if feature.kind is Kind.SCORE:
        return f"the score of {image_model(feature.block).title}"
    return BLOCKS.get(feature.kind, f"the table {feature.block}")


def _dropped_draws(row: Row) -> str:
    dropped = row.get("degenerate_draws", 0)
    return f" ({counted(int(dropped), 'draw')} dropped)" if dropped > 0 else ""
