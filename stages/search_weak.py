"""Cross-validates settings of WS-S1 inside WS-Train."""

from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def search_weak(stage: Stage) -> None:
    if not stage.is_set("search.weak"):
        raise NotRun("search.weak is empty")
    stage.output_of("train_weak")

    import pandas as pd

    from lungtmb.cohort.folds import network_folds
    from lungtmb.evaluation.estimates import estimate_columns
    from lungtmb.models.weakly_supervised import training_sets
    from lungtmb.models.ws_s1.model import WsS1
    from lungtmb.pipeline.frames import read_frame, write_frame
    from lungtmb.stats.estimate import StatisticsSettings
    from lungtmb.tuning.settings import Changes, candidates
    from lungtmb.tuning.weak import DEVELOPMENT, ws_s1_aucs

    base = WsS1.settings(stage)
    compared = candidates(base, stage.settings("search.weak", list[Changes]), "search.weak")
    rows = read_frame(stage.output_of("split") / "ws_train.csv")
    folds = stage.settings("search.folds", int)
    by_case = rows.groupby("case_id")[["site", "high"]].first()
    seed = stage.settings("split.seed", int)
    dealt = network_folds(by_case.site, by_case.high.to_numpy(), folds, seed)
    rows["weak_fold"] = rows.case_id.map(pd.Series(dealt, by_case.index))
    statistics = stage.settings("statistics", StatisticsSettings)
    results = []
    for changes, settings in compared.items():
        print(f"Cross-validating WS-S1 ({changes})")
        cases = list(WsS1.labelled_cases(stage, rows, settings).values())
        *sets, _final = training_sets(cases, folds)
        auc = ws_s1_aucs(sets, {DEVELOPMENT: cases}, settings, statistics)[DEVELOPMENT]
        results.append({"changes": changes, "cases": len(cases), **estimate_columns(auc)})
    write_frame(stage.folder / "aucs.csv", pd.DataFrame(results).assign(source=stage.source))


if __name__ == "__main__":
    run_stage(search_weak)
