"""Cross-validates settings of WS-S1 inside WS-Train."""

import pandas as pd

from lungtmb.cohort.splits import hashed_folds
from lungtmb.evaluation.rows import estimate_columns
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.slides.settings import TileSettings
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.tuning.settings import Changes, candidates
from lungtmb.weak.bags import labelled_cases, training_sets
from lungtmb.weak.settings import WeakSettings


def search_weak(stage: Stage) -> None:
    base = stage.settings("train_weak", WeakSettings)
    compared = candidates(base, stage.settings("search.weak", list[Changes]), "search.weak")
    if not compared:
        raise NotRun("search.weak is empty")
    stage.output_of("train_weak")

    start_tensorflow()
    from lungtmb.tuning.weak import DEVELOPMENT, weak_aucs

    rows = read_frame(stage.output_of("split") / "ws_train.csv")
    folds, tiles = stage.settings("search.folds", int), stage.settings("tiles", TileSettings)
    rows["weak_fold"] = hashed_folds(rows, "search fold", folds, stage.settings("split.seed", int))
    statistics = stage.settings("statistics", StatisticsSettings)
    results = []
    for changes, settings in compared.items():
        print(f"Cross-validating WS-S1 ({changes})")
        cases = labelled_cases(rows, stage.inputs, tiles, settings.network)
        aucs = weak_aucs(training_sets(cases, folds), {DEVELOPMENT: cases}, settings, statistics)
        results.append(
            {"changes": changes, "cases": len(cases), **estimate_columns(aucs[DEVELOPMENT])}
        )
    write_frame(stage.folder / "aucs.csv", pd.DataFrame(results).assign(source=stage.source))


if __name__ == "__main__":
    run_stage(search_weak)
