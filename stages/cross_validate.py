"""Deals the folds of nested cross-validation, and trains again whatever saw their labels."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from lungtmb.cohort.target import primary_target
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import NotRun, Stage, run_stage
from lungtmb.slides.settings import TileSettings
from lungtmb.tmb.features import FOLD_MARK
from lungtmb.tmb.nested import outer_folds
from lungtmb.tmb.settings import EMBEDDINGS_BLOCK, WEAK_BLOCK, NestedSettings
from lungtmb.weak.bags import embedded_cases, labelled_cases
from lungtmb.weak.settings import WeakSettings


def cross_validate(stage: Stage) -> None:
    plan = stage.settings("stage_two.nested", NestedSettings)
    if plan.repeats is None and not stage.why_not_run("train_attention"):
        plan = plan.model_copy(update={"repeats": 1})
    if not plan.repeats:
        raise NotRun("stage_two.nested.repeats is not set")
    cases = read_frame(stage.output_of("split") / "cases.csv")
    if not cases.tmb_train.any():
        raise NotRun("no development case has a label")
    repeats = []
    for dealt in outer_folds(cases.assign(high=primary_target(stage).is_high(cases)), plan):
        columns = dealt.set_index("case_id").drop(columns="high")
        for block, scores in retrained_scores(stage, dealt, plan):
            columns = columns.join(scores.add_prefix(f"{block}{FOLD_MARK}"))
        repeats.append(columns.reset_index())
    write_frame(stage.folder / "folds.csv", pd.concat(repeats))


def retrained_scores(
    stage: Stage, dealt: pd.DataFrame, plan: NestedSettings
) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each network that is to be trained again, its block and its scores in each fold."""
    embedded = not stage.why_not_run("train_attention")
    weak = plan.retrain_ws_s1 and not stage.why_not_run("train_weak")
    if not (embedded or weak):
        return
    start_tensorflow()
    from lungtmb.weak.embedded import EmbeddingModels, architecture, train_models
    from lungtmb.weak.nested import scores_without_each_fold
    from lungtmb.weak.scoring import FoldModels
    from lungtmb.weak.training import train_networks

    def labelled(name: str) -> pd.DataFrame:
        rows = read_frame(stage.output_of("split") / name)
        rows = rows.drop(columns=["high", "weak_fold"], errors="ignore")
        return rows.merge(dealt.assign(weak_fold=dealt.fold), on="case_id")

    settings = stage.settings("train_weak", WeakSettings)
    if embedded:
        rows = labelled("embeddings.csv")
        usable = read_json(stage.output_of("train_attention") / "logits.json")
        bags = embedded_cases(rows[rows.case_id.isin(usable)], stage.inputs)
        saved = architecture(next(iter(bags.values())), settings.embeddings)
        train = partial(train_models, settings=settings.embeddings)
        yield (
            EMBEDDINGS_BLOCK,
            scores_without_each_fold(bags, train, partial(EmbeddingModels.of, saved=saved)),
        )
    if weak:
        tiles = stage.settings("tiles", TileSettings)
        cases = labelled_cases(labelled("slides.csv"), stage.inputs, tiles, settings.network)
        load = partial(FoldModels.of, settings=settings.network)
        yield (
            WEAK_BLOCK,
            scores_without_each_fold(cases, partial(train_networks, settings=settings), load),
        )


if __name__ == "__main__":
    run_stage(cross_validate)
