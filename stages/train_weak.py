"""Trains one WS-S1 for each fold of WS-Train, and a final one on all of it."""

from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def train_weak(stage: Stage) -> None:
    stage.output_of("tiles")

    from lungtmb.models.ws_s1.model import WsS1

    if not WsS1.settings(stage).enabled:
        raise NotRun("train_weak.enabled is false")
    WsS1.train(stage, stage.folder)


if __name__ == "__main__":
    run_stage(train_weak)
