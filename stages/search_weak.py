"""Cross-validates settings of WS-S1 inside WS-Train."""

import pandas as pd

from lungtmb.cohort.folds import network_folds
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
    by_case = rows.groupby("case_id")[["site", "high"]].first()
    seed = stage.settings("split.seed", int)
    dealt = network_folds(by_case.site, by_case.high.to_numpy(), folds, seed)
    rows["weak_fold"] = rows.case_id.map(pd.Series(dealt, by_case.index))
    statistics = stage.settings("statistics", StatisticsSettings)
    results = []
    for changes, settings in compared.items():
        print(f"Cross-validating WS-S1 ({changes})")
        cases = list(labelled_cases(rows, stage.inputs, tiles, settings.network).values())
        *sets, _final = training_sets(cases, folds)
        auc = weak_aucs(sets, {DEVELOPMENT: cases}, settings, statistics)[DEVELOPMENT]
        results.append({"changes": changes, "cases": len(cases), **estimate_columns(auc)})
    write_frame(stage.folder / "aucs.csv", pd.DataFrame(results).assign(source=stage.source))


if __name__ == "__main__":
    run_stage(search_weak)
