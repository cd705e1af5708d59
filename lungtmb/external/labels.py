"""The outcome of each case of an external cohort, in that cohort's unit and threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from lungtmb.cohort.target import Target
from lungtmb.errors import InputError
from lungtmb.prediction.case import Case
from lungtmb.prediction.description import Description
from lungtmb.report.wording import UNITS
from lungtmb.tables.cases import join_tables, read_tables
from lungtmb.tables.fields import BOUND, Unit
from lungtmb.tables.records import outcome_field, warn
from lungtmb.tables.register import NOT_A_CASE
from lungtmb.tables.settings import Reading, TableSettings
from lungtmb.tmb.thresholds import PRIMARY


@dataclass(frozen=True)
class Outcome:
    """What makes a case of the cohort positive, and how its tables are read to find that."""

    tables: TableSettings
    targets: dict[str, Target]  # by the name of the model's own, such as `primary`
    is_the_models: bool  # false if the user set another unit or threshold
    is_stated: bool  # the user gave the threshold

    @classmethod
    def of(
        cls,
        model: Description,
        reading: Reading,
        unit: Unit | None = None,
        threshold: float | None = None,
        keep_zeros: bool | None = None,
    ) -> Self:
        """The model's own outcome, unless a `threshold` takes the place of all of its thresholds.

        Raises `InputError` for another unit without a threshold, as nothing converts between units.
        """
        own = model.targets.get(PRIMARY)
        if (model.target or not own) and (unit or threshold is not None):
            raise InputError("The model does not predict TMB, so it takes no unit or threshold.")
        if "target" in reading.columns and not model.target:
            raise InputError("The model predicts TMB, so it cannot be judged on a target column.")
        if threshold is not None and not 0 < threshold < float("inf"):
            raise InputError(f"--threshold {threshold:g}: expected a number above 0")
        own_unit = own.unit if own and own.unit else "count"
        unit = unit or own_unit
        if unit != own_unit and threshold is None:
            raise InputError(_needs_threshold(model, f"a burden in {UNITS[unit]}"))
        tables = TableSettings.of(reading, unit, keep_zeros, model.target)
        # Compared as messages print them, since a percentile has more digits than anyone types.
        if own and threshold and (unit, f"{threshold:g}") != (own_unit, f"{own.threshold:g}"):
            return cls(tables, {PRIMARY: Target(threshold)}, False, True)
        targets = {n: Target(each.threshold, model.target) for n, each in model.targets.items()}
        return cls(tables, targets if own else {}, True, threshold is not None)


def read_labels(
    paths: Sequence[Path], cases: Sequence[Case], outcome: Outcome, model: Description
) -> pd.DataFrame:
    """Each case's `site`, and its `burden` or `target`, read as a study reads its tables.

    The index is the cases' IDs, sorted. Raises `InputError` for a fault in a table.
    """
    refusals = {case.case_id: case.refusal for case in cases}
    try:
        tables, _ = read_tables(paths, outcome.tables, lambda case: refusals.get(case, NOT_A_CASE))
    except InputError as error:
        if "--unit" in str(error) and outcome.targets and not outcome.is_stated:
            raise InputError(*error.problems, _needs_threshold(model, "another unit")) from error
        raise
    field, counting = outcome_field(outcome.tables), [t for t in tables if "count" in t.units]
    is_unlike = any(table.from_maf != model.counted_in_maf for table in counting)
    if is_unlike and field == "mutation_count" and outcome.targets and not outcome.is_stated:
        other = "counts from MAF files, which are lower, unless its own study counted in those"
        if model.counted_in_maf:
            other = "these counts, unless they too come from MAF files, as its own study's did"
        raise InputError(_needs_threshold(model, other))
    joined, conflicts = join_tables(tables, outcome.tables)
    for each in conflicts[conflicts.field == field].itertuples():
        warn(
            f"Case {each.case_id}: {field} is {each.kept_value} in {each.kept_file}, which was "
            f"used, and {each.other_value} in {each.other_file}."
        )
    labels = joined.set_index("case_id").filter(["site", field, BOUND]).reindex(sorted(refusals))
    labels = labels.astype({"site": "str", field: float}).rename_axis("case_id")
    return labels if model.target else labels.rename(columns={field: "burden"})


def why_unusable(labels: pd.DataFrame, outcome: Outcome) -> str | None:
    """Why these labels could give no AUC, or None if they hold both classes."""
    if not (target := outcome.targets.get(PRIMARY)):
        return "the model holds no regression to measure"
    high = target.is_high(labels[target.is_known(labels)])
    if high.empty:
        field = outcome_field(outcome.tables)
        return (
            f"no case has a value for {target.name}. If a table has it, pass --column {field}=NAME"
        )
    if high.nunique() == 2:
        return None
    where = "" if target.column else f" at {target.threshold:g} {UNITS[outcome.tables.unit]}"
    return f"every case is {target.high if high.any() else target.low}{where}"


def _needs_threshold(model: Description, other: str) -> str:
    own = model.targets[PRIMARY]
    return (
        f"The model learnt TMB-high as {model.named_target.outcome(own.threshold, own.unit)}, "
        f"which says nothing of {other}. Give the cohort's own threshold after --threshold."
    )
