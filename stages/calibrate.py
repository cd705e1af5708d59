"""Reweights the ensemble's class scores on slides that no replica trained on.

A network that is borrowed unchanged keeps its own class weights, and is only scored there.
"""

from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.stage import Stage, run_stage


def calibrate(stage: Stage) -> None:
    trained = stage.output_of("train_histology")

    import numpy as np

    from lungtmb.models.histology.calibration import fit_class_weights, renumbered
    from lungtmb.models.histology.model import LungCnnHisto
    from lungtmb.models.histology.settings import (
        CLASS_WEIGHTS_FILE,
        CalibrationSettings,
        MapSettings,
    )
    from lungtmb.pipeline.frames import read_frame
    from lungtmb.slides.annotations.labels import annotated_slides
    from lungtmb.slides.settings import ClassSettings, TileSettings

    model, lent = LungCnnHisto.load(trained).ensemble, trained / CLASS_WEIGHTS_FILE
    from lungtmb.models.histology.reference import score_consensus  # once TensorFlow is set up

    weights = dict.fromkeys(model.classes, 1.0) | (read_json(lent) if lent.exists() else {})
    rows = read_frame(stage.output_of("split") / "histo_calibration.csv")
    if not rows.empty:
        classes = stage.settings("classes", ClassSettings)
        patches = score_consensus(
            annotated_slides(rows, stage.inputs, classes),
            model,
            stage.settings("tiles", TileSettings),
            stage.settings("map_slides", MapSettings).block_cells,
        )
        if not lent.exists():
            columns = renumbered(patches.labels, classes.names, model.classes)
            shrinkage = stage.settings("calibrate", CalibrationSettings).shrinkage
            known = columns >= 0
            fitted = fit_class_weights(columns[known], patches.probabilities[known], shrinkage)
            weights = dict(zip(model.classes, fitted.tolist(), strict=True))
        patches = patches.reweighted(np.array([weights[name] for name in model.classes]))
        patches.save(stage.folder / "cells.npz", classes.names, model.classes)
    write_json(stage.folder / CLASS_WEIGHTS_FILE, weights)


if __name__ == "__main__":
    run_stage(calibrate)
