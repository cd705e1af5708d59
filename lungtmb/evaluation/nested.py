"""AUCs of nested cross-validation, with intervals over sites and the spread over repeats."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.cohort.folds import units
from lungtmb.evaluation.estimates import Row, case_auc, estimate_columns, guarded
from lungtmb.evaluation.question import CLINICAL_MODEL, encoder_pairs
from lungtmb.evaluation.tmb import core_models
from lungtmb.models.histology.model import PATTERNS_BLOCK
from lungtmb.stats.arrays import Floats
from lungtmb.stats.estimate import Estimate, StatisticsSettings
from lungtmb.stats.resampling import TAIL, ratio
from lungtmb.tmb.blocks import Feature

# A case is tested once and also trains the other folds' models. The jackknife sees only the
# first part, and the second is as large when there is no signal.
VARIANCE_FACTOR = 2
NOT_RETRAINED = "it needs WS-S1 trained in each fold; set stage_two.nested.retrain_ws_s1"


def nested_metrics(
    rows: pd.DataFrame, models: Mapping[str, Any], baseline: str = CLINICAL_MODEL
) -> dict[str, Any]:
    """The results at one threshold, from stage two's `nested.csv` and its fitted models."""
    rows, by_site = compared_rows(rows, models), bool(rows.by_site.all())
    cases = rows.drop_duplicates("case_id")
    unit = units(cases.site) if by_site else np.arange(len(cases))
    rows = rows.assign(unit=rows.case_id.map(dict(zip(cases.case_id, unit, strict=True))))
    of_model = {model: rows[rows.model == model] for model in models}
    inputs = [name for model in set(rows.model) for name in models[model]["regression"]["inputs"]]
    uses_maps = any(Feature.of(name).is_from_maps for name in inputs)
    # LungCNN-Histo is the one network that is not trained again, since it never sees TMB.
    annotated = {PATTERNS_BLOCK: int(cases.annotated.sum())}
    pairs = [(model, baseline) for model in models if model != baseline and baseline in models]
    pairs += [pair for pair in encoder_pairs(models) if baseline not in pair]
    return {
        "cases": len(cases),
        "high": int(cases.high.sum()),
        "held_out_cases": int(cases.tmb_test.sum()),
        "sites": cases.site.nunique(),
        "cases_without_site": int(cases.site.isna().sum()),
        "by_site": by_site,
        "folds": rows.fold.nunique(),
        "repeats": rows.repeat.nunique(),
        "cases_that_trained_inputs": annotated if uses_maps else {},
        "models": {model: _summary(own, "auc") for model, own in of_model.items()},
        "paired": {f"{a}_vs_{b}": _paired(of_model[a], of_model[b]) for a, b in pairs},
    }


def compared_rows(rows: pd.DataFrame, models: Mapping[str, Any]) -> pd.DataFrame:
    """The rows of the cases that every built-in model among them scored."""
    core = rows[rows.model.isin(core_models(models))].groupby("model").case_id.agg(set)
    return rows[rows.case_id.isin(set(rows.case_id).intersection(*core))]


def pooled_predictions(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each case and model, with its out-of-fold probability averaged over the repeats."""
    keys = ["threshold", "model", "case_id", "site", "high"]
    return rows.groupby(keys, dropna=False, sort=False).probability.mean().reset_index()


def site_rows(pooled: pd.DataFrame, statistics: StatisticsSettings) -> Iterator[Row]:
    """Each model's AUC within each site, from `pooled_predictions`."""
    keys = ["threshold", "site", "model"]
    for names, cases in pooled.dropna(subset="probability").groupby(keys, sort=False):
        counts = {"cases": len(cases), "high": int(cases.high.sum())}
        estimate = case_auc(cases.high, cases.probability, statistics)
        yield dict(zip(keys, names, strict=True)) | counts | estimate_columns(estimate)


def _paired(rows: pd.DataFrame, baseline: pd.DataFrame) -> dict[str, Any]:
    keys = ["repeat", "case_id"]
    rival = baseline[[*keys, "probability"]].rename(columns={"probability": "rival"})
    both = rows.merge(rival, on=keys)
    alone = both.assign(probability=both.rival).drop(columns="rival")
    return _summary(both, "auc_difference") | {"baseline_auc": _summary(alone, "auc")["auc"]}


def _summary(rows: pd.DataFrame, measure: str) -> dict[str, Any]:
    """The AUC of `probability`, less that of any `rival`, over pairs of cases in one fold.

    Across folds a pair would compare two models' scales, not two cases.
    """
    counts = {"cases": rows.case_id.nunique()}
    if rows.empty:
        return counts | {measure: Estimate.undefined(NOT_RETRAINED).to_json()}
    if rows.filter(["probability", "rival"]).isna().any(axis=None):
        reason = "without one of the folds, too few cases of a class remain"
        return counts | {measure: Estimate.undefined(reason).to_json()}
    unit, distinct = pd.factorize(rows.unit)
    tallies = np.array(
        [
            sum(_tally(fold, len(distinct)) for _, fold in repeat.groupby("fold"))
            for _, repeat in rows.assign(unit=unit).groupby("repeat")
        ]
    )
    by_repeat = [wins[0] / pairs[0] for wins, pairs in tallies if pairs[0]]
    if not by_repeat:
        return counts | {measure: Estimate.undefined("no fold holds both classes").to_json()}
    value, *replicates = ratio(*tallies.sum(axis=0)).tolist()
    support = rows.groupby("high").unit.nunique().min()
    estimate = _with_interval(value, np.array(replicates), support, -1 if "rival" in rows else 0)
    estimate = guarded(estimate, rows.drop_duplicates("case_id").high)
    spread = {"lowest": float(min(by_repeat)), "highest": float(max(by_repeat))}
    return counts | {measure: estimate.to_json(), "over_repeats": spread}


def _tally(fold: pd.DataFrame, unit_count: int) -> Floats:
    """Wins and pairs: first of all the fold's cases, then without each unit in turn."""
    high = fold.high.to_numpy()

    def wins(column: str) -> Floats:
        scores = fold[column].to_numpy().round(12)  # equal inputs can differ in the last bit
        return np.asarray((1 + np.sign(scores[high, None] - scores[~high])) / 2)

    def totals(by_pair: Floats) -> Floats:
        first, second = fold.unit.to_numpy()[high], fold.unit.to_numpy()[~high]
        as_high = np.bincount(first, by_pair.sum(axis=1), unit_count)
        as_low = np.bincount(second, (by_pair * (first[:, None] != second)).sum(axis=0), unit_count)
        return np.asarray(by_pair.sum() - np.append(0, as_high + as_low))

    gained = wins("probability") - (wins("rival") if "rival" in fold else 0)
    return np.array([totals(gained), totals(np.ones_like(gained))])


def _with_interval(value: float, replicates: Floats, support: int, lowest: float) -> Estimate:
    from scipy.special import stdtrit

    if support < 2 or np.isnan(replicates).any():
        return Estimate(value, reason="no interval: it rests on a single site or case")
    variance = VARIANCE_FACTOR * (len(replicates) - 1) * replicates.var()
    margin = float(stdtrit(support - 1, 1 - TAIL) * np.sqrt(variance))
    return Estimate(value, max(value - margin, lowest), min(value + margin, 1))
