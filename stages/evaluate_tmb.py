"""Measures and compares the TMB models."""

import pandas as pd

from lungtmb.evaluation.nested import compared_rows, nested_metrics, pooled_predictions, site_rows
from lungtmb.evaluation.question import QuestionSettings, refuse_conflicting_sides, settle
from lungtmb.evaluation.tmb import development_summary, tmb_metrics
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.stats.estimate import StatisticsSettings


def evaluate_tmb(stage: Stage) -> None:
    stage_two = stage.output_of("stage_two")
    predictions = read_frame(stage_two / "predictions.csv")
    statistics = stage.settings("statistics", StatisticsSettings)
    fitted = read_json(stage_two / "models.json")
    question = settle(stage.settings("question", QuestionSettings), fitted)
    refuse_conflicting_sides(question)
    column = fitted["primary"]["column"]
    cases = read_frame(stage.output_of("features") / "cases.csv").set_index("case_id")
    burdens = None if column else cases.burden
    metrics = tmb_metrics(predictions, fitted, statistics, question, burdens)
    pooled = []
    for name, rows in read_frame(stage_two / "nested.csv").groupby("threshold"):
        models = fitted[name]["models"]
        metrics.setdefault("nested", {})[name] = nested_metrics(rows, models, question.reference)
        pooled.append(pooled_predictions(compared_rows(rows, models)))
    if pooled:
        write_frame(stage.folder / "nested_predictions.csv", pd.concat(pooled))
        if sites := list(site_rows(pd.concat(pooled), statistics)):
            write_frame(stage.folder / "nested_sites.csv", pd.DataFrame(sites))
    named = {"target": column} if column else {}
    stage.write_metrics(named | {"question": question.model_dump()} | metrics)
    summary = development_summary(metrics["primary"], fitted["primary"]["models"])
    stage.write_summary(named | summary)


if __name__ == "__main__":
    run_stage(evaluate_tmb)
