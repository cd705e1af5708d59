"""The table of patient characteristics by split."""

from collections.abc import Iterator, Mapping

import pandas as pd

from lungtmb.cohort.settings import CLINICAL
from lungtmb.cohort.target import FEWEST_CASES, Target
from lungtmb.evaluation.characteristics import characteristic_rows
from lungtmb.pipeline.stage import NotRun
from lungtmb.report.blocks import Block, Table
from lungtmb.report.results import Results
from lungtmb.report.wording import UNDEFINED, UNITS, NamedTarget, Row, counted, level_label, number
from lungtmb.tmb.blocks import Kind, of_kind

COMPARED = ("tmb_train", "tmb_test")


def characteristics(results: Results, split_names: Mapping[str, str]) -> Iterator[Block]:
    """The table for the regressions' splits, and that for the image models' splits."""
    cases, target = results.table("features", "cases"), results.target
    values = cases[[*CLINICAL, *([] if target.column else ["burden"])]]
    caption = (
        "Medians with quartiles, or counts with their share of the cases with a value. A case "
        f"counts whether or not it got a score. A split of under {FEWEST_CASES} cases is left out."
    )
    if not results.stage.why_not_run("stage_two"):
        fitted = results.fitted("primary")
        cut = Target(fitted["threshold"], fitted["column"])
        status = cut.is_high(cases).map({True: target.high, False: target.low})
        values = values.assign(status=status.where(cut.is_known(cases)))
        caption += "" if target.column else f" {target.high} is {results.cut_off('primary')}."
    values = values.join(cases[of_kind(Kind.DECLARED, cases)])

    def table(name: str, title: str, splits: list[str], remark: str = "") -> Iterator[Block]:
        rows = pd.DataFrame(characteristic_rows(values, {s: cases[s] for s in splits}, COMPARED))
        if rows.empty:
            raise NotRun(f"no split has {FEWEST_CASES} cases with clinical values")
        headings = {
            split: f"{split_names[split]}\n{_size(cases[cases[split]])}" for split in splits
        }
        shown = _shown(rows, headings, target, results.params["tables"]["unit"])
        yield Table(name, title, caption + remark, shown, rows)

    if cases.tmb_train.any() or cases.tmb_test.any():
        remark = (
            f" The difference is {split_names['tmb_test']} less {split_names['tmb_train']}, in "
            "pooled standard deviations."
        )
        yield from table(
            "characteristics", "Patient characteristics", [*COMPARED, "unseen_sites"], remark
        )
    if results.encoders or not results.stage.why_not_run("tiles"):
        splits = ["histo_train", "histo_calibration", "histo_test", "ws_train"]
        yield from table(
            "characteristics_image_splits", "Patients of the image models' splits", splits
        )


def _size(cases: pd.DataFrame) -> str:
    sites = cases.site.nunique()
    return counted(len(cases), "case") + (f"\n{counted(sites, 'site')}" if sites else "")


def _shown(
    rows: pd.DataFrame, headings: Mapping[str, str], target: NamedTarget, unit: str
) -> pd.DataFrame:
    names = {name: name.capitalize() for name in CLINICAL}
    names |= {"age": "Age, years", "burden": UNITS[unit].capitalize(), "status": target.name}
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows.to_dict("records"):
        name, level = row["characteristic"], "" if pd.isna(row["level"]) else row["level"]
        keys = {"Characteristic": names.get(name, name)}
        keys["Value"] = level_label(name, level) or "median (quartiles)"
        line = lines.setdefault((name, level), keys)
        line[headings[row["group"]]] = _cell(row)
        line.pop("Difference", None)  # so that it stays last
        line["Difference"] = "" if pd.isna(row["difference"]) else number(row["difference"])
    return pd.DataFrame(lines.values())


def _cell(row: Row) -> str:
    if pd.notna(row.get("share")):
        return f"{row['count']:.0f} ({row['share']:.0%})"
    if pd.isna(row.get("median")):
        return UNDEFINED
    low, median, high = (
        f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        for value in (row["lower_quartile"], row["median"], row["upper_quartile"])
    )
    return f"{median} ({low} to {high})"
