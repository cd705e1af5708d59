"""Trains the model on `inputs.embeddings`, scores every case, and draws its attention."""

from lungtmb.pipeline.files import has_rows
from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def train_attention(stage: Stage) -> None:
    if not has_rows(stage.output_of("split") / "embeddings.csv"):
        raise NotRun("the study has no tile embeddings")

    from lungtmb.models.embeddings.model import EmbeddingsModel

    EmbeddingsModel.train(stage, stage.folder)
    EmbeddingsModel.load(stage.folder).record_findings(stage, stage.folder)


if __name__ == "__main__":
    run_stage(train_attention)
