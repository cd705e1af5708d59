"""Scores every case with each fold's WS-S1, and with the final one."""

from lungtmb.pipeline.stage import Stage, run_stage


def score_weak(stage: Stage) -> None:
    trained = stage.output_of("train_weak")

    from lungtmb.models.ws_s1.model import WsS1

    WsS1.load(trained).record_findings(stage, stage.folder)


if __name__ == "__main__":
    run_stage(score_weak)
