"""Which columns make each block of features, or why the study lacks it."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from lungtmb.cohort.clinical import CLINICAL
from lungtmb.cohort.settings import DECLARED_MARK
from lungtmb.tmb.features import FOLD_MARK, FRACTION_PREFIX, fold_features
from lungtmb.tmb.settings import (
    CLINICAL_BLOCK,
    EMBEDDINGS_BLOCK,
    PATTERNS_BLOCK,
    SPATIAL_BLOCK,
    WEAK_BLOCK,
)
from lungtmb.tmb.spatial import SPATIAL_PREFIX


def feature_blocks(
    training: pd.DataFrame,
    declared: Iterable[str],
    no_maps: str | None,
    no_weak: str | None,
    no_embeddings: str | None,
) -> dict[str, list[str] | str]:
    """Judged on training cases alone. The last three say why a network did not run."""
    present = [name for name in training if training[name].notna().any()]

    def from_maps(prefix: str) -> list[str]:
        return [name for name in present if name.startswith(prefix) and is_from_maps(name)]

    lacking = " or ".join(name for name in CLINICAL if training[name].isna().any())
    unscored = "no training case has enough tissue and tumour"
    unmeasured = "no spatial feature was measured" if from_maps(FRACTION_PREFIX) else unscored
    own: dict[str, list[str]] = {}
    for column in declared:
        own.setdefault(column.partition(DECLARED_MARK)[0], []).append(column)
    return {
        CLINICAL_BLOCK: f"most cases lack {lacking}" if lacking else CLINICAL,
        PATTERNS_BLOCK: no_maps or from_maps(FRACTION_PREFIX) or unscored,
        WEAK_BLOCK: no_weak or [WEAK_BLOCK],
        SPATIAL_BLOCK: no_maps or from_maps(SPATIAL_PREFIX) or unmeasured,
        EMBEDDINGS_BLOCK: no_embeddings or [EMBEDDINGS_BLOCK],
        **own,
    }


def is_from_maps(column: str) -> bool:
    return column.startswith((FRACTION_PREFIX, SPATIAL_PREFIX)) and DECLARED_MARK not in column


def with_embedding_scores(
    cases: pd.DataFrame, logits: Mapping[str, Sequence[float]]
) -> pd.DataFrame:
    """A case whose slides show too little tissue or tumour gets none."""
    scored = cases.case_id[cases.unscored.isna() & cases.case_id.isin(logits)]
    by_case = {case: fold_features(EMBEDDINGS_BLOCK, logits[case]) for case in scored}
    cases = cases.join(pd.DataFrame.from_dict(by_case, orient="index"), on="case_id")
    return with_out_of_fold_score(cases, EMBEDDINGS_BLOCK)


def with_out_of_fold_score(cases: pd.DataFrame, block: str) -> pd.DataFrame:
    """`cases`, where one that the final model trained on has its own fold's score instead."""
    scores = [
        case.get(f"{block}{FOLD_MARK}{case['weak_fold']:.0f}" if case["ws_train"] else block)
        for case in cases.to_dict("records")
    ]
    return cases.assign(**{block: scores})


def fold_scores(cases: pd.DataFrame, block: str) -> pd.DataFrame:
    """A column for each of the block's fold models."""
    return cases.filter(regex=rf"^{block}{FOLD_MARK}\d+$")
