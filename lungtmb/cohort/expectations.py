"""What must hold of the cohort and of its splits before anything trains. A leak fails the run."""

from collections.abc import Iterator, Mapping
from itertools import product

import pandas as pd

from lungtmb.cohort.gate import CRITICAL, WARNING, Suite, anonymous
from lungtmb.cohort.settings import CLINICAL, LEVELS
from lungtmb.cohort.splits import DEVELOPMENT_SPLITS, TEST_SPLITS
from lungtmb.cohort.target import FEWEST_CASES, Target
from lungtmb.tables.fields import FROM_MAF

# isort: split
# After the gate, which imports Great Expectations in a quicker way.
import great_expectations.expectations as gxe
from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.metadata_types import FailureSeverity

PLAUSIBLE_HIGH_SHARE = (0.02, 0.95)
MIN_CASES_TO_JUDGE_SHARE = 20
# Fewer cases may all be TMB-low by chance. But an exome's count is some 30 times its rate.
MIN_CASES_TO_JUDGE_UNIT = 5
PLAUSIBLE_RATIO = 10  # between the threshold and the mean burden
UNIT_REMEDY = "check that thresholds.primary is in the unit of the tables"
# Thresholds in use lie within some five times of each other, and those in two units 30 times apart.
MOST_THRESHOLD_RATIO = 8
CBIOPORTAL_THRESHOLDS = {"primary": 323, "secondary": 200}

APART = [
    *product(DEVELOPMENT_SPLITS, TEST_SPLITS),
    ("histo_train", "histo_calibration"),
    ("histo_test", "tmb_test"),
]


def faults_of_thresholds(cases: pd.DataFrame, targets: Mapping[str, Target]) -> Iterator[str]:
    """A message for each threshold that was meant for another kind of burden.

    A percentile is in the tables' unit whatever that is.
    """
    values = {name: target.threshold for name, target in targets.items() if target.threshold}
    if not values or not targets["primary"].is_known(cases).any():
        return
    numbers = {name: value for name, value in values.items() if not targets[name].percentile}
    for name, value in numbers.items():
        if FROM_MAF in cases and value == CBIOPORTAL_THRESHOLDS[name]:
            yield (
                f"thresholds.{name}: {value:g} is meant for cBioPortal's mutation counts, and "
                "those from MAF files are lower. Set your own, or a percentile of the development "
                f"cases such as p70 or p50. If you do mean {value:g} or more, write {value - 0.5:g}"
            )
    low, high = sorted(values.values())
    if "secondary" in numbers and high >= MOST_THRESHOLD_RATIO * low:
        yield (
            f"thresholds.secondary: {values['secondary']:g} is too far from thresholds.primary, "
            f"{values['primary']:g}, to be in the same unit. Give both in the unit of the tables, "
            "or as percentiles such as p50"
        )


def cohort_suites(
    cases: pd.DataFrame, slides: pd.DataFrame, annotations: pd.DataFrame, target: Target
) -> list[Suite]:
    """The rules for the cases, slides and annotations that are in use.

    A `target` with neither a column nor a threshold, as before a percentile is settled, adds none.
    """
    slides = slides[slides.excluded.isna()]
    return [
        _cases(cases[cases.excluded.isna()], target),
        _slides(slides, cases, annotations),
        _annotations(annotations, slides),
    ]


def split_suites(
    cases: pd.DataFrame, slides: pd.DataFrame, annotated: dict[str, set[str]], target: Target
) -> list[Suite]:
    """The rules that no split leaks into a test split, and that each has enough cases.

    `annotated` holds the classes labelled on each annotated case.
    """
    slides = slides[["case_id", "md5"]].merge(cases, on="case_id")
    return [
        _disjoint("split_cases", cases, "case_id", APART),
        _disjoint("split_slides", slides, "md5", APART),
        _disjoint("split_sites", cases, "site", [(s, "unseen_sites") for s in DEVELOPMENT_SPLITS]),
        _enough(cases, annotated, target),
    ]


def _cases(cases: pd.DataFrame, target: Target) -> Suite:
    numbers = cases.reindex(columns=["age", "stage", "burden"]).astype(float)
    frame = cases[CLINICAL].assign(**numbers, case_id=anonymous(cases.case_id), high=float("nan"))
    if target.column or target.threshold:
        frame["high"] = target.is_high(cases).astype(float).where(target.is_known(cases))
    rules: list[Expectation] = [
        gxe.ExpectTableRowCountToBeBetween(
            min_value=1, description="no case is left; check that the inputs share case IDs"
        ),
        _unique("case_id", "a case appears twice"),
        _between("age", 18, 105, "an unusual age; check it in the table", WARNING),
        _between("stage", 1, 4, "a stage is not 1 to 4"),
        *(
            gxe.ExpectColumnValuesToBeInSet(
                column=column, value_set=values, description=f"{column} is none of {values}"
            )
            for column, values in LEVELS.items()
        ),
    ]
    if not target.column:
        rules.append(_between("burden", 0, None, "a TMB value is negative"))
    if frame.high.count() >= MIN_CASES_TO_JUDGE_SHARE:
        rules.append(_plausible_share(target))
    elif target.threshold and frame.burden.count() >= MIN_CASES_TO_JUDGE_UNIT:
        rules.append(_plausible_unit(target.threshold))
    return Suite("cases", frame, "case " + cases.case_id, rules)


def _plausible_share(target: Target) -> Expectation:
    if target.column:
        return gxe.ExpectColumnUniqueValueCountToBeBetween(
            column="high",
            min_value=2,
            description="the target has only one value; an empty cell or a dash is unknown, "
            "not negative, so fill them in or see tables.values",
        )
    return gxe.ExpectColumnMeanToBeBetween(
        column="high",
        min_value=PLAUSIBLE_HIGH_SHARE[0],
        max_value=PLAUSIBLE_HIGH_SHARE[1],
        description=f"the share of TMB-high cases is implausible; {UNIT_REMEDY}",
    )


def _plausible_unit(threshold: float) -> Expectation:
    return gxe.ExpectColumnMeanToBeBetween(
        column="burden",
        min_value=threshold / PLAUSIBLE_RATIO,
        max_value=threshold * PLAUSIBLE_RATIO,
        description=f"the mean TMB is far from the threshold; {UNIT_REMEDY}",
    )


def _slides(slides: pd.DataFrame, cases: pd.DataFrame, annotations: pd.DataFrame) -> Suite:
    by_case = slides.groupby("case_id")
    in_tables = slides.case_id.isin(cases.case_id[cases.in_tables])
    annotated = slides.case_id.isin(slides.case_id[slides.slide_id.isin(annotations.slide_id)])
    frame = pd.DataFrame(
        {
            "slide_id": anonymous(slides.slide_id.str.casefold()),
            "md5": anonymous(slides.md5),
            "mpp": slides.mpp,
            "sources_of_case": by_case.source.transform("nunique"),
            "splits_of_case": by_case.split.transform("nunique"),
            "in_tables": in_tables.astype(int),
            "in_tables_or_annotated": (in_tables | annotated).astype(int),
        }
    )
    rules: list[Expectation] = [
        _unique("slide_id", "slides share an ID; give each a `slide_id` in the slide list"),
        _unique("md5", "files have the same content; exclude all but one in the slide list"),
        gxe.ExpectColumnValuesToBeOfType(
            column="mpp", type_="float64", description="a scale is not a number"
        ),
        _between("sources_of_case", 1, 1, "a case has slides of several sources; give it one"),
        _between("splits_of_case", 0, 1, "a case has slides on both sides of the split; pick one"),
    ]
    if cases.in_tables.any():
        rules += [
            gxe.ExpectColumnSumToBeBetween(
                column="in_tables",
                min_value=1,
                description="no slide's case is in the tables; spell the case IDs alike",
            ),
            _between(
                "in_tables_or_annotated",
                1,
                1,
                "left out, as the case is in no table; check the spelling of its ID",
                WARNING,
            ),
        ]
    return Suite("slides", frame, slides.place, rules if len(slides) else [])


def _annotations(annotations: pd.DataFrame, slides: pd.DataFrame) -> Suite:
    frame = pd.DataFrame(
        {
            "file": anonymous(annotations.annotation_path),
            "content": anonymous(annotations.slide_id + " " + annotations.annotation_md5),
            "has_slide": annotations.slide_id.isin(slides.slide_id).astype(int),
        }
    )
    rules = [
        _unique("file", "a file belongs to several slides; give each slide its own ID"),
        _between("has_slide", 1, 1, "a file belongs to no slide in use; rename or remove it"),
        _unique(
            "content",
            "a slide has identical files, which would overstate the raters' agreement",
            WARNING,
        ),
    ]
    return Suite("annotations", frame, annotations.annotation_path, rules if len(frame) else [])


def _unique(column: str, fault: str, severity: FailureSeverity = CRITICAL) -> Expectation:
    return gxe.ExpectColumnValuesToBeUnique(column=column, description=fault, severity=severity)


def _between(
    column: str, low: float, high: float | None, fault: str, severity: FailureSeverity = CRITICAL
) -> Expectation:
    return gxe.ExpectColumnValuesToBeBetween(
        column=column, min_value=low, max_value=high, description=fault, severity=severity
    )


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
    """The rule that splits have enough cases. It only warns, so a small study still runs."""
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
        counts[name] = sum(label in annotated[case] for case in cases.case_id[cases[split]])
        least[name] = 2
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
