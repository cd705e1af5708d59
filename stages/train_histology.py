"""Trains the replicas of LungCNN-Histo on Histo-Train."""

import shutil

from lungtmb.histology.settings import PROBE_FILE, PROBE_SHARES_FILE, HistologySettings
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.slides.annotations.labels import annotated_classes, uncontested
from lungtmb.slides.annotations.records import annotated_slides
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.slides.tiles import tile_slide


def train_histology(stage: Stage) -> None:
    stage.output_of("tiles")
    classes = stage.settings("classes", ClassSettings)
    rows = read_frame(stage.output_of("split") / "histo_train.csv")
    if rows.empty:
        raise NotRun("no development slide is annotated")
    slides = list(annotated_slides(rows, stage.inputs, classes))
    labels = [uncontested(slide.raters) for slide in slides]
    names = [classes.names[index] for index in annotated_classes(labels)]
    if len(names) < 2:
        raise NotRun("fewer than two classes are annotated in Histo-Train")

    start_tensorflow()
    from lungtmb.histology.probe import train_probe
    from lungtmb.histology.training import train_replicas
    from lungtmb.learning.saved import save_members

    settings = stage.settings("train_histology", HistologySettings)
    tiles = stage.settings("tiles", TileSettings)
    tiled = [tile_slide(slide.file, tiles) for slide in slides]
    if probe := train_probe(tiled, labels, settings):
        shutil.copyfile(probe, stage.folder / PROBE_FILE)
        if (shares := probe.with_name(PROBE_SHARES_FILE)).exists():
            shutil.copyfile(shares, stage.folder / PROBE_SHARES_FILE)
    fits = train_replicas(tiled, labels, settings)
    save_members(fits, {"classes": names, "network": settings.network.model_dump()}, stage.folder)


if __name__ == "__main__":
    run_stage(train_histology)
