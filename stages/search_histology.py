"""Cross-validates settings of LungCNN-Histo inside Histo-Train."""

import pandas as pd

from lungtmb.cohort.splits import hashed_folds
from lungtmb.evaluation.rows import estimate_columns
from lungtmb.histology.settings import HistologySettings, MapSettings
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.slides.annotations.records import annotated_slides
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.tuning.settings import Changes, candidates


def search_histology(stage: Stage) -> None:
    base = stage.settings("train_histology", HistologySettings)
    compared = candidates(
        base, stage.settings("search.histology", list[Changes]), "search.histology"
    )
    if not compared:
        raise NotRun("search.histology is empty")
    stage.output_of("train_histology")

    start_tensorflow()
    from lungtmb.tuning.histology import cross_validated_auc

    rows = read_frame(stage.output_of("split") / "histo_train.csv")
    classes = stage.settings("classes", ClassSettings)
    slides = list(annotated_slides(rows, stage.inputs, classes))
    seed = stage.settings("split.seed", int)
    folds = hashed_folds(rows, "search fold", stage.settings("search.folds", int), seed)
    results = []
    for changes, settings in compared.items():
        print(f"Cross-validating LungCNN-Histo ({changes})")
        estimate = cross_validated_auc(
            slides,
            dict(zip(rows.case_id, folds, strict=True)),
            settings,
            classes.names,
            stage.settings("tiles", TileSettings),
            stage.settings("map_slides", MapSettings).block_cells,
            stage.settings("statistics", StatisticsSettings),
        )
        results.append({"changes": changes, **estimate_columns(estimate)})
    write_frame(stage.folder / "aucs.csv", pd.DataFrame(results).assign(source=stage.source))


if __name__ == "__main__":
    run_stage(search_histology)
