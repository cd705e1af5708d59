"""Scores every case with each fold's WS-S1, and with the final one."""

from lungtmb.models.ws_s1.model import WsS1
from lungtmb.pipeline.stage import Stage, run_stage


def score_weak(stage: Stage) -> None:
    WsS1.load(stage.output_of(WsS1.trained_in)).record_findings(stage, stage.folder)


if __name__ == "__main__":
    run_stage(score_weak)
