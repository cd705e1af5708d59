"""Reweights the ensemble's class scores on slides that no replica trained on."""

from lungtmb.models.histology.calibration import fit_class_weights, renumbered
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.histology.settings import CalibrationSettings, MapSettings
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.slides.annotations.labels import annotated_slides
from lungtmb.slides.settings import ClassSettings, TileSettings


def calibrate(stage: Stage) -> None:
    model = LungCnnHisto.load(stage.output_of(LungCnnHisto.trained_in)).ensemble
    from lungtmb.models.histology.reference import score_consensus  # needs TensorFlow

    weights = dict.fromkeys(model.classes, 1.0)
    rows = read_frame(stage.output_of("split") / "histo_calibration.csv")
    if not rows.empty:
        classes = stage.settings("classes", ClassSettings)
        patches = score_consensus(
            annotated_slides(rows, stage.inputs, classes),
            model,
            stage.settings("tiles", TileSettings),
            stage.settings("map_slides", MapSettings).block_cells,
        )
        columns = renumbered(patches.labels, classes.names, model.classes)
        shrinkage = stage.settings("calibrate", CalibrationSettings).shrinkage
        known = columns >= 0
        fitted = fit_class_weights(columns[known], patches.probabilities[known], shrinkage)
        patches.reweighted(fitted).save(stage.folder / "cells.npz", classes.names, model.classes)
        weights = dict(zip(model.classes, fitted.tolist(), strict=True))
    write_json(stage.folder / "class_weights.json", weights)


if __name__ == "__main__":
    run_stage(calibrate)
