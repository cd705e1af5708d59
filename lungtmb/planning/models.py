"""Which image models and regressions a study will fit, by the rules of the stages themselves."""

import numpy as np
import pandas as pd

from lungtmb.cohort.target import read_targets
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.weakly_supervised import (
    LabelledCase,
    WeaklySupervised,
    training_sets,
    why_untrainable,
)
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.locations import output_folder
from lungtmb.pipeline.stage import Stage
from lungtmb.planning.slides import split_rows, stored_slides
from lungtmb.study.parameters import Parameters
from lungtmb.tmb.blocks import feature_blocks, fraction_column, spatial_column
from lungtmb.tmb.training import fit_at_thresholds

Reasons = dict[str, str | None]  # by a model's name, why it will not run; None if it will


def why_too_few(
    model: type[WeaklySupervised], params: Parameters, slides: pd.DataFrame
) -> str | None:
    """Why a model that reads slides cannot train, if so. A slide not yet seen counts as usable."""
    rows = split_rows("ws_train")
    settings = model.settings(Stage(model.trained_in.split("/")[0]))
    stored = stored_slides(rows, params)
    rows = rows[~rows.case_id.isin(slides.case_id[slides.unusable.notna()])]
    cases = []
    for (_, high, fold), own in rows.groupby(["case_id", "high", "weak_fold"]):
        tiled = [stored[name] for name in own.slide_id if name in stored]
        if len(tiled) < len(own) or model.can_learn_from(tiled, settings):
            cases.append(LabelledCase(tiled, bool(high), int(fold)))
    return why_untrainable(training_sets(cases, params.split.weak_folds))


def regressions(params: Parameters, image_models: Reasons, slides: pd.DataFrame) -> Reasons:
    """Stage two's models at the primary threshold. They are fitted with noise for image features.

    A case that turns out to have too little tissue or tumour will count in the run, but not here.
    """
    declared = read_frame(output_folder("cohort") / "features.csv").set_index("case_id")
    cases = split_rows("cases")
    cases = cases[cases.excluded.isna()].join(declared, on="case_id")
    cases["unscored"] = cases.case_id.map(slides.groupby("case_id").unusable.first())
    columns = [name for name, why in image_models.items() if not why and name != LungCnnHisto.name]
    if not image_models[LungCnnHisto.name]:
        columns += map(fraction_column, params.classes.names)
        columns += [spatial_column("any")] * params.features.spatial.enabled
    cases[columns] = np.random.default_rng(0).random((len(cases), len(columns)))
    if not cases.tmb_train.any():
        return dict.fromkeys(params.stage_two.models, "no development case has a label")
    blocks = feature_blocks(cases[cases.tmb_train], declared, image_models)
    target = {"primary": read_targets(output_folder("split"))["primary"]}
    quickest = params.stage_two.model_copy(update={"inverse_penalties": [1.0]})  # any would do
    primary = fit_at_thresholds(cases, blocks, target, quickest)[0]["primary"]
    return dict.fromkeys(primary["models"]) | dict(primary["not_run"])
