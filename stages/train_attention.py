"""Trains the model on tile embeddings for each fold and on all of them, and scores every case."""

import pandas as pd

from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.parallel import map_inference
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.weak.settings import WeakSettings


def train_attention(stage: Stage) -> None:
    rows = read_frame(stage.output_of("split") / "embeddings.csv")
    if rows.empty:
        raise NotRun("the study has no tile embeddings")
    if not stage.why_not_run("tiles"):  # a case with an unusable slide gets no score
        unusable = read_frame(stage.output_of("tiles") / "tissue.csv").dropna(subset="unscored")
        rows = rows[~rows.case_id.isin(unusable.case_id)]

    from lungtmb.weak.bags import embedded_cases, stored_embeddings, training_sets, why_untrainable

    settings = stage.settings("train_weak", WeakSettings).embeddings
    folds = stage.settings("split.weak_folds", int)
    sets = training_sets(embedded_cases(rows, stage.inputs).values(), folds)
    if reason := why_untrainable(sets):
        raise NotRun(reason)

    start_tensorflow()
    from lungtmb.slides.pictures.attention import write_attention_map
    from lungtmb.weak.embedded import EmbeddingModels, train_and_save
    from lungtmb.weak.pooling import attention_levels

    train_and_save(sets, settings, stage.folder)
    models = EmbeddingModels.load(stage.folder)

    def score_and_draw(of_case: pd.DataFrame) -> list[float]:
        slides, fold = stored_embeddings(of_case, stage.inputs), of_case.weak_fold.iloc[0]
        outputs = [models.tile_outputs(slide) for slide in slides]
        # A training case's map, like its score, comes from the one model that never saw it.
        own = -1 if pd.isna(fold) else int(fold)
        levels = attention_levels([each[:, [own]] for each in outputs])
        for slide_id, slide, values in zip(of_case.slide_id, slides, levels, strict=True):
            write_attention_map(stage.folder / "maps" / f"{slide_id}.png", slide, values)
        return models.pooled(outputs)

    by_case = dict(list(rows.groupby("case_id")))
    logits = map_inference(score_and_draw, list(by_case.values()), "Scores from embeddings")
    write_json(stage.folder / "logits.json", dict(zip(by_case, logits, strict=True)))


if __name__ == "__main__":
    run_stage(train_attention)
