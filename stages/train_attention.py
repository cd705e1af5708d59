"""Trains the model on tile embeddings, scores every case, and draws its attention."""

import pandas as pd

from lungtmb.learning.pooling import attention_levels
from lungtmb.models.embeddings.model import EmbeddingsModel
from lungtmb.models.weakly_supervised import LOGITS_FILE
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.parallel import map_inference
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.slides.drawing import write_attention_map


def train_attention(stage: Stage) -> None:
    EmbeddingsModel.train(stage, stage.folder)
    model = EmbeddingsModel.load(stage.folder)

    def score_and_draw(of_case: pd.DataFrame) -> list[float]:
        slides, fold = model.slides_of(stage, of_case), of_case.weak_fold.iloc[0]
        # A training case's map, like its score, comes from the one member that never saw it.
        own = -1 if pd.isna(fold) else int(fold)
        levels = attention_levels([model.tile_outputs(slide)[:, [own]] for slide in slides])
        for slide_id, slide, values in zip(of_case.slide_id, slides, levels, strict=True):
            write_attention_map(stage.folder / "maps" / f"{slide_id}.png", slide, values)
        return model.logits(slides)

    by_case = dict(list(model.slide_rows(stage, "embeddings.csv").groupby("case_id")))
    logits = map_inference(score_and_draw, list(by_case.values()), "Embeddings, scores")
    write_json(stage.folder / LOGITS_FILE, dict(zip(by_case, logits, strict=True)))


if __name__ == "__main__":
    run_stage(train_attention)
