"""Splits by case. Hashes decide, so new cases never move an old one across the hold-out line."""

import hashlib
from collections import Counter

import pandas as pd

from lungtmb.cohort.folds import network_folds
from lungtmb.cohort.settings import CLINICAL, SplitSettings
from lungtmb.cohort.target import Target
from lungtmb.errors import InputError
from lungtmb.tables.faults import lookalikes, loose_name

DEVELOPMENT_SPLITS = ["histo_train", "histo_calibration", "tmb_train", "ws_train"]
TEST_SPLITS = ["histo_test", "tmb_test", "unseen_sites"]
INCOMPLETE = "incomplete clinical data"  # a reason for exclusion


def split_cases(
    cases: pd.DataFrame,
    annotated: dict[str, set[str]],
    own_source: str,
    settings: SplitSettings,
    target: Target,
) -> pd.DataFrame:
    """`cases` with a boolean column for each split, and folds.

    `annotated` holds the classes labelled on each annotated case.
    """
    cases = with_hold_out(cases, own_source, settings)
    usable, external = cases.excluded.isna(), cases.source != own_source
    development, testing = usable & ~cases.held_out, usable & cases.held_out
    has_labels, counted = cases.case_id.isin(annotated), target.is_known(cases)
    complete = cases[CLINICAL].notna().all(axis=1)
    if complete[usable & counted].mean() < 0.5:
        complete[:] = True  # a study without clinical data still has its image models

    candidates = {case: annotated[case] for case in cases.case_id[development & has_labels]}
    calibrating = cases.case_id.isin(_calibration_cases(candidates, settings))
    cases = cases.assign(
        histo_train=development & has_labels & ~calibrating,
        histo_calibration=calibrating,
        histo_test=testing & has_labels,
        tmb_train=development & counted & complete,
        ws_train=development & counted,
        tmb_test=testing & ~has_labels & counted & complete,
        stage_two_fold=hashed_folds(
            cases, "stage two fold", settings.stage_two_folds, settings.seed
        ),
    )
    weak = cases[cases.ws_train].sort_values("case_id")
    high = target.is_high(weak).to_numpy()
    folds = network_folds(weak.site, high, settings.weak_folds, settings.seed)
    cases["weak_fold"] = pd.Series(folds, weak.index, "Int64")
    learnt_from = cases[DEVELOPMENT_SPLITS].any(axis=1)
    if not cases.histo_train.any() and target.is_high(cases[cases.ws_train]).nunique() < 2:
        raise InputError(
            _nothing_to_learn_from(cases[usable], external[usable], own_source, target)
        )
    seen = cases.site.isna() | cases.site.isin(cases.site[learnt_from])
    unused = usable & ~learnt_from & ~cases.histo_test & ~cases.tmb_test
    reason = counted.map({False: f"no {target.name} value", True: INCOMPLETE})
    return cases.assign(
        unseen_sites=cases.tmb_test & ~seen, excluded=reason.where(unused, cases.excluded)
    )


def with_hold_out(cases: pd.DataFrame, own_source: str, settings: SplitSettings) -> pd.DataFrame:
    """`cases` with their sites grouped, and `held_out`, which depends on no case's outcome."""
    group_of = {site: group for group, sites in settings.site_groups.items() for site in sites}
    external = cases.source != own_source
    site = cases.site.map(lambda code: group_of.get(code, code)).astype("str")
    _refuse_respelt_sites(site)
    cases = cases.assign(site=site.fillna(cases.source.where(external)))
    hashed = _site_is_held_out(cases.site, group_of, settings) | _case_is_held_out(cases, settings)
    held_out = (cases.split == "held_out") | (cases.split.isna() & (external | hashed))
    return cases.assign(held_out=held_out)


def hashed_folds(cases: pd.DataFrame, purpose: str, folds: int, seed: int) -> pd.Series:
    """Each case's fold, which depends only on its ID, the purpose and the seed."""
    return cases.case_id.map(lambda case: int(folds * _hashed(case, purpose, seed)))


def _hashed(name: str, purpose: str, seed: int) -> float:
    """A number in [0, 1) that depends on nothing else."""
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose} {name}".encode()).digest()[:6]) / 2**48


def _refuse_respelt_sites(sites: pd.Series) -> None:
    """Raises for two spellings of a hospital, of which one could pass for an unseen site."""
    if respelt := lookalikes(sorted(set(sites.dropna())), (), loose_name):
        remedy = "spell them alike, or join them in split.site_groups"
        raise InputError(*(f"Site {a!r} looks like {b!r}; {remedy}" for a, b in respelt.items()))


def _site_is_held_out(
    sites: pd.Series, group_of: dict[str, str], settings: SplitSettings
) -> pd.Series:
    present = set(sites.dropna())
    if settings.held_out_sites is None:
        share = settings.held_out_site_share
        return sites.isin(site for site in present if _hashed(site, "site", settings.seed) < share)
    named = {group_of.get(site, site) for site in settings.held_out_sites}
    if unknown := sorted(named - present):
        raise InputError(
            f"split.held_out_sites: no case comes from {', '.join(unknown)}. "
            f"The sites are: {', '.join(sorted(present)) or 'none'}"
        )
    return sites.isin(named)


def _case_is_held_out(cases: pd.DataFrame, settings: SplitSettings) -> pd.Series:
    """Tops the held-out sites up to the whole held-out share."""
    by_site = settings.held_out_site_share * cases.site.notna() * (settings.held_out_sites != [])
    share = (settings.held_out_share - by_site) / (1 - by_site)
    return cases.case_id.map(lambda case: _hashed(case, "case", settings.seed)) < share


def _calibration_cases(candidates: dict[str, set[str]], settings: SplitSettings) -> list[str]:
    """Greedily covers the classes, but never takes a class's last case from training."""
    training = sorted(candidates, key=lambda case: _hashed(case, "calibration", settings.seed))
    chosen: list[str] = []
    for _ in range(round(settings.calibration_share * len(candidates))):
        left = Counter(name for case in training for name in candidates[case])
        covered = Counter(name for case in chosen for name in candidates[case])
        spare = [case for case in training if all(left[name] > 1 for name in candidates[case])]
        if not spare:
            break
        best = max(spare, key=lambda case: sum(0.25 ** covered[name] for name in candidates[case]))
        training.remove(best)
        chosen.append(best)
    return chosen


def _nothing_to_learn_from(
    cases: pd.DataFrame, external: pd.Series, own_source: str, target: Target
) -> str:
    if external.all() and cases.held_out.all():
        return (
            f"Every slide is external: none has the source {own_source!r} of inputs.source. "
            f"Set that to the source to train on: {' or '.join(sorted(set(cases.source)))}."
        )
    if cases.held_out.all():
        return "Every case is held out. With few sites, set split.held_out_sites to []."
    if not cases.ws_train.any():
        return (
            f"No development case has an annotation or a value for {target.name}. "
            "If a table has it, name its heading in tables.columns."
        )
    lacking = target.low if target.is_high(cases[cases.ws_train]).any() else target.high
    return (
        f"No development case is {lacking} or has an annotation, so no model can learn. "
        f"Add cases{'' if target.column else ', or check thresholds.primary'}."
    )
