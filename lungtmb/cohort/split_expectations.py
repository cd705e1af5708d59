"""What must hold of the finished splits, however they were made. A leak fails the run."""

from itertools import product

import great_expectations.expectations as gxe
import pandas as pd

from lungtmb.cohort.gate import WARNING, Suite
from lungtmb.cohort.splits import DEVELOPMENT_SPLITS, TEST_SPLITS
from lungtmb.cohort.target import FEWEST_CASES, Target

APART = [
    *product(DEVELOPMENT_SPLITS, TEST_SPLITS),
    ("histo_train", "histo_calibration"),
    ("histo_test", "tmb_test"),
]


def split_suites(
    cases: pd.DataFrame, slides: pd.DataFrame, annotated: dict[str, set[str]], target: Target
) -> list[Suite]:
    slides = slides[["case_id", "md5"]].merge(cases, on="case_id")
    return [
        _disjoint("split_cases", cases, "case_id", APART),
        _disjoint("split_slides", slides, "md5", APART),
        _disjoint("split_sites", cases, "site", [(s, "unseen_sites") for s in DEVELOPMENT_SPLITS]),
        _enough(cases, annotated, target),
    ]


def _disjoint(name: str, rows: pd.DataFrame, key: str, pairs: list[tuple[str, str]]) -> Suite:
    member = rows.groupby(key)[DEVELOPMENT_SPLITS + TEST_SPLITS].any()
    shared = pd.DataFrame({f"{a} and {b}": member[a] & member[b] for a, b in pairs}).astype(int)
    rules = [
        gxe.ExpectColumnValuesToBeInSet(
            column=pair, value_set=[0], description=f"a leak: cases of {pair} share their {key}"
        )
        for pair in (shared if len(shared) else [])
    ]
    return Suite(name, shared.reset_index(drop=True), pd.Series(member.index), [*rules])


def _enough(cases: pd.DataFrame, annotated: dict[str, set[str]], target: Target) -> Suite:
    """Only warns: a small study still runs, and what it cannot estimate is null with a reason."""
    counts, least = {}, {}
    if target.is_known(cases).any():
        sides = {target.high: target.is_high(cases), target.low: ~target.is_high(cases)}
        splits = ["tmb_train", "tmb_test", *(["unseen_sites"] if cases.unseen_sites.any() else [])]
        for split, side in product(splits, sides):
            name = f"{split}, {side}"
            counts[name], least[name] = (cases[split] & sides[side]).sum(), FEWEST_CASES
    labelled = sorted(set().union(*annotated.values()))
    for split, label in product(["histo_train", "histo_test"], labelled):
        name = f"{split}, {label}"  # two cases are the fewest that give an interval
        counts[name], least[name] = (
            sum(label in annotated[c] for c in cases.case_id[cases[split]]),
            2,
        )
    frame = pd.DataFrame({"cases": counts.values(), "wanted": least.values()})
    rule = gxe.ExpectColumnPairValuesAToBeGreaterThanB(
        column_A="cases",
        column_B="wanted",
        or_equal=True,
        severity=WARNING,
        description="too few cases for sound estimates; add cases, or change `split`",
    )
    places = pd.Series([f"{name}: {count}" for name, count in counts.items()])
    return Suite("split_sizes", frame, places, [rule] if counts else [])
