"""Checks a colleague's saved model, and takes its LungCNN-Histo and class weights."""

from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def borrow(stage: Stage) -> None:
    if not stage.is_set("borrow.model"):
        raise NotRun("the study borrows no pattern model")

    from lungtmb.prediction.borrowing import borrow_pattern_model

    borrow_pattern_model(stage, stage.settings("borrow.model", str))


if __name__ == "__main__":
    run_stage(borrow)
