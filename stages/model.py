"""Gathers all that `lungtmb predict` needs into one folder, which names no case or slide."""

from pathlib import Path

from lungtmb.histology.settings import MapSettings
from lungtmb.learning.settings import ARCHITECTURE_FILE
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
    ranked_targets,
    training_color,
)
from lungtmb.prediction.model.saved import save_model
from lungtmb.slides.settings import CELL_PX, ClassSettings, TileSettings
from lungtmb.tables.settings import TableSettings

TRAINED_BY = {HISTOLOGY: "train_histology", WEAK: "train_weak", EMBEDDINGS: "train_attention"}


def model(stage: Stage) -> None:
    trained = {
        network: stage.output_of(name)
        for network, name in TRAINED_BY.items()
        if not stage.why_not_run(name)
    }
    cohort, histology, tmb = (
        read_json(Path(f"metrics/{name}.json")) for name in ("cohort", "histology", "tmb")
    )
    tables, targets = stage.settings("tables", TableSettings), {}
    if not stage.why_not_run("stage_two"):
        fitted = read_json(stage.output_of("stage_two") / "models.json")
        targets = ranked_targets(fitted, tmb, None if tables.target else tables.unit)
    if not trained and not targets:
        raise NotRun("the study trained no network and fitted no regression")
    classes, class_weights = stage.settings("classes", ClassSettings), {}
    if HISTOLOGY in trained:
        class_weights = read_json(stage.output_of("calibrate") / "class_weights.json")
    color = None
    if trained.keys() - {EMBEDDINGS}:
        cases = read_frame(stage.output_of("split") / "cases.csv").query("histo_train or ws_train")
        slides = read_frame(stage.output_of("tiles") / "tissue.csv").merge(cases.case_id)
        color = training_color(slides[slides.unscored.isna()])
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
        "limits": read_json(stage.output_of("features") / "limits.json"),
        "training_color": color,
        "targets": targets,
        "target": tables.target,
    }
    if EMBEDDINGS in trained:
        content["encoder"] = read_json(trained[EMBEDDINGS] / ARCHITECTURE_FILE)["encoder"]
    description = Description.model_validate(content, strict=False)
    save_model(stage.folder, description, model_card(description, cohort, histology, tmb), trained)


if __name__ == "__main__":
    run_stage(model)
