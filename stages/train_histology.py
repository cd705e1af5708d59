"""Trains the replicas of LungCNN-Histo on Histo-Train, or takes the borrowed ones as they are."""

from lungtmb.pipeline.stage import Stage, run_stage


def train_histology(stage: Stage) -> None:
    stage.output_of("tiles")

    from lungtmb.models.histology.model import LungCnnHisto

    LungCnnHisto.train(stage, stage.folder)


if __name__ == "__main__":
    run_stage(train_histology)
