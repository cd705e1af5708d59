"""Every analysis of stage two that is a table, at each threshold and on each subset."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from lungtmb.evaluation.coefficients import coefficient_rows, without_inference
from lungtmb.evaluation.features import correlation_rows, feature_auc_rows, site_auc_rows
from lungtmb.evaluation.few_cases import TOO_FEW, has_enough
from lungtmb.evaluation.rows import Row
from lungtmb.evaluation.settings import AnalysisSettings
from lungtmb.evaluation.tmb import SUBSETS, compared_cases, core_models
from lungtmb.evaluation.usefulness import calibration_rows, score_rows, subgroup_rows, triage_rows
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.tmb.regression import Regression
from lungtmb.tmb.settings import SELECTED_MODEL


def analyse(
    features: pd.DataFrame,
    predictions: pd.DataFrame,
    fitted: Mapping[str, Any],
    tumor_classes: list[str],
    settings: AnalysisSettings,
    statistics: StatisticsSettings,
) -> dict[str, pd.DataFrame]:
    """Tables by name, from the files of `features` and `stage_two`. One with no rows is absent."""
    tables: dict[str, list[Row]] = defaultdict(list)

    def add(table: str, rows: Iterable[Row], **keys: str) -> None:
        tables[table] += [{**keys, **row} for row in rows]

    features = features.set_index("case_id")
    add("correlations", correlation_rows(features[features.tmb_train | features.tmb_test]))
    for threshold, rows in predictions.set_index("case_id").groupby("threshold"):
        saved = fitted[threshold]["models"]
        models = {name: Regression(**model["regression"]) for name, model in saved.items()}
        inputs = list(dict.fromkeys(name for each in models.values() for name in each.inputs))
        # Apart, because `ws_s1` names both a model and its feature.
        described = features.join(rows.high, how="inner")
        scored = rows.join(features[["site", "sex", "smoking"]])
        core = core_models(saved)

        for model, regression in models.items():
            training = described[described.tmb_train & rows[model].notna()]
            terms = coefficient_rows(regression, training, tumor_classes, statistics)
            if model == SELECTED_MODEL:  # chosen on the same cases, which flatters intervals and p
                terms = without_inference(terms, "no inference after selection")
            elif not has_enough(training.high):
                terms = without_inference(terms, f"no interval: {TOO_FEW}")
            add("coefficients", terms, threshold=threshold, model=model)
        for subset in SUBSETS if models else []:
            keys = {"threshold": threshold, "subset": subset}
            own = described.loc[compared_cases(scored, core, subset).index]
            add("feature_aucs", feature_auc_rows(own, inputs, statistics), **keys)
            add("site_aucs", site_auc_rows(own, described[described.tmb_train], statistics), **keys)
            for model in models:
                keys["model"] = model
                cases, development = (
                    compared_cases(scored, [*core, model], each) for each in (subset, "development")
                )
                add("scores", score_rows(cases, model, statistics), **keys)
                add(
                    "calibration", calibration_rows(cases, model, settings.calibration_bins), **keys
                )
                triage = triage_rows(cases, development, model, settings.triage_sensitivities)
                add("triage", triage, **keys)
                add("subgroups", subgroup_rows(cases, model, settings, statistics), **keys)
    return {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}
