"""Gathers all that `lungtmb predict` needs into one folder, which names no case or slide."""

from pathlib import Path
from typing import Any

from lungtmb.histology.settings import MapSettings
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.prediction.model.card import model_card
from lungtmb.prediction.model.description import (
    EMBEDDINGS,
    FORMAT_VERSION,
    HISTOLOGY,
    WEAK,
    Description,
)
from lungtmb.prediction.model.saved import ARCHITECTURE_FILE, save_model
from lungtmb.slides.color import LAB_COLUMNS, ColorReference
from lungtmb.slides.settings import CELL_PX, ClassSettings, TileSettings
from lungtmb.tables.settings import TableSettings
from lungtmb.tmb.settings import FeatureSettings

TRAINED_BY = {HISTOLOGY: "train_histology", WEAK: "train_weak", EMBEDDINGS: "train_attention"}
MIN_COLOR_SLIDES = 3


def model(stage: Stage) -> None:
    trained = {
        network: stage.output_of(name)
        for network, name in TRAINED_BY.items()
        if not stage.why_not_run(name)
    }
    cohort, histology, tmb = (
        read_json(Path(f"metrics/{name}.json")) for name in ("cohort", "histology", "tmb")
    )
    targets = fitted_targets(stage, tmb)
    if not trained and not targets:
        raise NotRun("the study trained no network and fitted no regression")
    classes, class_weights = stage.settings("classes", ClassSettings), {}
    if HISTOLOGY in trained:
        class_weights = read_json(stage.output_of("calibrate") / "class_weights.json")
    content = {
        "format_version": FORMAT_VERSION,
        "source": stage.source,
        "networks": list(trained),
        "preprocessing": {
            "um_per_px": 1,
            "cell_px": CELL_PX,
            "tiles": stage.settings("tiles", TileSettings),
            "block_cells": stage.settings("map_slides", MapSettings).block_cells,
        },
        "classes": classes.names,
        "tumor_classes": classes.tumor,
        "class_weights": class_weights,
        "limits": stage.settings("features", FeatureSettings),
        "training_color": training_color(stage) if trained.keys() - {EMBEDDINGS} else None,
        "targets": targets,
        "target": stage.settings("tables", TableSettings).target,
    }
    if EMBEDDINGS in trained:
        content["encoder"] = read_json(trained[EMBEDDINGS] / ARCHITECTURE_FILE)["encoder"]
    description = Description.model_validate(content, strict=False)
    save_model(stage.folder, description, model_card(description, cohort, histology, tmb), trained)


def fitted_targets(stage: Stage, metrics: dict[str, Any]) -> dict[str, Any]:
    if stage.why_not_run("stage_two"):
        return {}
    tables, targets = stage.settings("tables", TableSettings), {}
    unit = None if tables.target else tables.unit
    for target, fitted in read_json(stage.output_of("stage_two") / "models.json").items():
        models = {
            name: saved | {"development_auc": metrics[target][name]["development"]["auc"]["value"]}
            for name, saved in fitted["models"].items()
        }
        if models:
            targets[target] = {"threshold": fitted["threshold"], "unit": unit, "models": models}
    return targets


def training_color(stage: Stage) -> ColorReference | None:
    cases = read_frame(stage.output_of("split") / "cases.csv")
    slides = read_frame(stage.output_of("tiles") / "tissue.csv")
    training = slides.case_id.isin(cases.case_id[cases.histo_train | cases.ws_train])
    colors = slides.loc[training, LAB_COLUMNS].dropna()
    return ColorReference.of(colors) if len(colors) >= MIN_COLOR_SLIDES else None


if __name__ == "__main__":
    run_stage(model)
