"""Trains a model on each named encoder's embeddings, scores every case, and draws attention."""

from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def encoder_models(stage: Stage) -> None:
    if not stage.is_set("encoders"):
        raise NotRun("the study names no encoder")

    from lungtmb.encoders.study import study_encoders
    from lungtmb.models.embeddings.model import encoder_model
    from lungtmb.models.weakly_supervised import train_and_score_each

    train_and_score_each(map(encoder_model, study_encoders(stage)), stage)


if __name__ == "__main__":
    run_stage(encoder_models)
