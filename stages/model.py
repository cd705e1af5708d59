"""Gathers all that `lungtmb predict` needs into one folder, which names no case or slide."""

from pathlib import Path

from lungtmb.encoders.study import study_encoders
from lungtmb.models.embeddings.sources import recorded_encoders
from lungtmb.models.histology.borrowed import Borrowed
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.histology.settings import CLASS_WEIGHTS_FILE, MapSettings
from lungtmb.models.registry import image_models, is_encoder
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.prediction.card import model_card
from lungtmb.prediction.description import (
    Description,
    encoder_fields,
    ranked_targets,
    training_color,
)
from lungtmb.prediction.route import RouteCheck
from lungtmb.prediction.saved import save_model
from lungtmb.slides.settings import PATCH_PX, ClassSettings, TileSettings
from lungtmb.tables.fields import FROM_MAF
from lungtmb.tables.settings import TableSettings
from lungtmb.tmb.thresholds import AtThreshold


def model(stage: Stage) -> None:
    models = image_models(study_encoders(stage)).values()
    ran = [each for each in models if not stage.why_not_run(each.trained_in)]
    trained = {each.name: stage.output_of(each.trained_in) for each in ran}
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
    if LungCnnHisto in ran:
        class_weights = read_json(stage.output_of("calibrate") / CLASS_WEIGHTS_FILE)
    color = None
    encoders = recorded_encoders(stage, (each for each in ran if is_encoder(each.name)))
    if any(each.reads == "slides" for each in ran) or not stage.why_not_run("encode"):
        cases = read_frame(stage.output_of("split") / "cases.csv").query("histo_train or ws_train")
        slides = read_frame(stage.output_of("tiles") / "tissue.csv").merge(cases.case_id)
        color = training_color(slides[slides.unscored.isna()])
    content = {
        **encoder_fields(encoders),
        "source": stage.source,
        "networks": list(trained),
        "preprocessing": {
            "um_per_px": 1,
            "cell_px": PATCH_PX,
            "tiles": stage.settings("tiles", TileSettings),
            "block_cells": stage.settings("map_slides", MapSettings).block_cells,
        },
        "classes": classes.names,
        "tumor_classes": classes.tumor,
        "class_weights": class_weights,
        "limits": read_json(stage.output_of("features") / "limits.json"),
        "training_color": color,
        "targets": targets,
        "question": tmb.get("question"),
        "target": tables.target,
        FROM_MAF: FROM_MAF in read_frame(stage.output_of("split") / "cases.csv"),
    }
    if LungCnnHisto in ran:
        content["borrowed"] = Borrowed.recorded_in(trained[LungCnnHisto.name])
    description = Description.model_validate(content, strict=False)
    check = _check_quick_route(stage.output_of("features"), description)
    card = model_card(description, cohort, histology, tmb, check)
    save_model(stage.folder, description.after(check), card, trained)


def _check_quick_route(features: Path, model: Description) -> RouteCheck | None:
    """The check, or None if no development case is large enough to need that route."""
    if not (file := features / "quick_cases.csv").exists():
        return None
    full, quick = (read_frame(each).set_index("case_id") for each in (features / "cases.csv", file))
    targets = {name: AtThreshold(t.threshold, t.models) for name, t in model.targets.items()}
    check = RouteCheck.of(full, quick, model.class_settings, targets)
    print(check.agreement, check.verdict)
    return check


if __name__ == "__main__":
    run_stage(model)
