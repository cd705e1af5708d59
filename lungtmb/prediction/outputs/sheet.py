"""Predictions as CSV, one row a case, with the same columns for every case of a model."""

import csv
from collections.abc import Iterable
from pathlib import Path

from lungtmb.prediction.model.description import HEADLINE_TARGET, Description
from lungtmb.prediction.result import Prediction
from lungtmb.report.quoting import spreadsheet_cell
from lungtmb.tmb.blocks import fraction_column

Row = dict[str, object]

PLAIN_FIELDS = [
    *("case_id", "status", "marking", "target", "tmb_high_probability", "positive_probability"),
    *("call", "headline_model", "reason"),
    *("predominant_pattern", "tissue_mm2", "tumor_mm2", "color_distance"),
]


def sheet_row(result: Prediction, model: Description) -> Row:
    fractions, steps = result.fractions or {}, result.percent_steps or {}
    row: Row = {
        name: getattr(result, name) for name in PLAIN_FIELDS if name not in result.absent_fields
    }
    row |= {fraction_column(name): fractions.get(name) for name in model.classes}
    row |= {f"percent_{name}": steps.get(name) for name in model.tumor_classes}
    for name, target in model.targets.items():
        scores = result.targets[name].models if name in result.targets else {}
        prefix = "" if name == HEADLINE_TARGET else f"{name}_"
        if not model.target:
            row |= {f"{prefix}threshold": target.threshold, f"{prefix}unit": target.unit}
        for each in target.models:
            row[f"{prefix}probability_{each}"] = (
                scores[each].probability if each in scores else None
            )
    return row | {
        "slides": "; ".join(slide.name for slide in result.slides or result.embeddings),
        "notices": " ".join(result.notices),
    }


def write_sheet(path: Path, rows: Iterable[Row]) -> None:
    rows = [{name: spreadsheet_cell(value) for name, value in row.items()} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(rows)
