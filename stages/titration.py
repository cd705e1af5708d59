"""Measures WS-S1 when it is trained on a share of its cases."""

from lungtmb.pipeline.stage import NotRun, Stage, run_stage

SPLIT_OF_SUBSET = {"development": "ws_train", "test": "tmb_test", "unseen_sites": "unseen_sites"}


def titration(stage: Stage) -> None:
    if not stage.is_set("titration.shares"):
        raise NotRun("titration.shares is empty")
    stage.output_of("train_weak")

    import numpy as np
    import pandas as pd

    from lungtmb.cohort.target import read_targets
    from lungtmb.evaluation.estimates import estimate_columns
    from lungtmb.models.weakly_supervised import training_sets
    from lungtmb.models.ws_s1.model import WsS1
    from lungtmb.pipeline.frames import read_frame, write_frame
    from lungtmb.stats.estimate import StatisticsSettings
    from lungtmb.tuning.settings import TitrationSettings
    from lungtmb.tuning.weak import DEVELOPMENT, share_of, ws_s1_aucs

    shares = stage.settings("titration", TitrationSettings).shares
    cases = read_frame(stage.output_of("split") / "cases.csv")
    cases["high"] = read_targets(stage.output_of("split"))["primary"].is_high(cases)
    cases["weak_fold"] = cases.weak_fold.fillna(-1)  # the last network, which is the final one
    rows = read_frame(stage.output_of("split") / "slides.csv").merge(cases, on="case_id")
    settings = WsS1.settings(stage)
    subsets = {
        subset: [*WsS1.labelled_cases(stage, rows[rows[split]], settings).values()]
        for subset, split in SPLIT_OF_SUBSET.items()
    }
    results = []
    for share in sorted(set(shares)):
        print(f"WS-S1 on {share:.0%} of its training cases")
        kept = share_of(subsets[DEVELOPMENT], share, settings.fit.seed)
        sets = training_sets(kept, stage.settings("split.weak_folds", int))
        sizes = {"share": share, "cases_per_model": np.mean([len(each) for each in sets[:-1]])}
        aucs = ws_s1_aucs(sets, subsets, settings, stage.settings("statistics", StatisticsSettings))
        results += [
            {**sizes, "subset": name, "cases": len(subsets[name]), **estimate_columns(auc)}
            for name, auc in aucs.items()
        ]
    write_frame(stage.folder / "aucs.csv", pd.DataFrame(results).assign(source=stage.source))


if __name__ == "__main__":
    run_stage(titration)
