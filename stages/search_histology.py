"""Cross-validates settings of LungCNN-Histo inside Histo-Train."""

from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def search_histology(stage: Stage) -> None:
    if not stage.is_set("search.histology"):
        raise NotRun("search.histology is empty")

    import pandas as pd

    from lungtmb.cohort.splits import hashed_folds
    from lungtmb.evaluation.estimates import estimate_columns
    from lungtmb.learning.startup import start_tensorflow
    from lungtmb.models.histology.borrowed import Borrowed
    from lungtmb.models.histology.model import LungCnnHisto
    from lungtmb.models.histology.settings import HistologySettings, MapSettings
    from lungtmb.pipeline.frames import read_frame, write_frame
    from lungtmb.slides.annotations.labels import annotated_slides
    from lungtmb.slides.settings import ClassSettings, TileSettings
    from lungtmb.stats.estimate import Estimate, StatisticsSettings
    from lungtmb.tuning.settings import Changes, candidates

    base = stage.settings("train_histology", HistologySettings).model_copy(update={"replicas": 1})
    compared = candidates(
        base, stage.settings("search.histology", list[Changes]), "search.histology"
    )
    borrowed = Borrowed.recorded_in(stage.output_of("train_histology"))
    if borrowed and not borrowed.trained_further:
        raise NotRun("LungCNN-Histo is borrowed unchanged")

    start_tensorflow()
    from lungtmb.tuning.histology import out_of_fold

    rows = read_frame(stage.output_of("split") / "histo_train.csv")
    classes = stage.settings("classes", ClassSettings)
    slides = list(annotated_slides(rows, stage.inputs, classes))
    seed = stage.settings("split.seed", int)
    folds = hashed_folds(rows, "search fold", stage.settings("search.folds", int), seed)
    fold_of_case = dict(zip(rows.case_id, folds, strict=True))
    tiles = stage.settings("tiles", TileSettings)
    block_cells = stage.settings("map_slides", MapSettings).block_cells
    start, results = LungCnnHisto.starting_weights(classes), []
    for changes, settings in compared.items():
        estimate = Estimate.undefined("the annotated cases fall in one fold")
        if len(set(folds)) > 1:
            print(f"Cross-validating LungCNN-Histo ({changes})")
            patches = out_of_fold(
                slides, fold_of_case, settings, classes.names, tiles, block_cells, start
            )
            estimate = patches.mean_auc(stage.settings("statistics", StatisticsSettings))
        results.append(
            {"changes": changes, "cases": len(fold_of_case), **estimate_columns(estimate)}
        )
    write_frame(stage.folder / "aucs.csv", pd.DataFrame(results).assign(source=stage.source))


if __name__ == "__main__":
    run_stage(search_histology)
