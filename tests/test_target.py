"""A binary column of the tables in the place of TMB."""

import pandas as pd
import pytest

from lungtmb.cohort.assembly import assemble_cohort
from lungtmb.cohort.expectations import cohort_suites
from lungtmb.cohort.gate import enforce
from lungtmb.cohort.target import Target
from lungtmb.errors import InputError
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.tables.cases import read_cases
from lungtmb.tables.settings import TableSettings
from lungtmb.tmb.blocks import Available
from lungtmb.tmb.training import fit_at_thresholds
from tests.studies import NO_SLIDES


@pytest.fixture
def read(tmp_path):
    def values(cells, heading="EGFR", **changes):
        rows = [f"case,{heading},TMB", *(f"c{n:02},{cell},high" for n, cell in enumerate(cells))]
        (tmp_path / "clinical.csv").write_text("\n".join(rows))
        given = {"unit": "count", "zero_is_unknown": True, "columns": {}, "target": "EGFR"}
        cases = read_cases([tmp_path / "clinical.csv"], TableSettings(**given | changes)).cases
        return [None if pd.isna(value) else value for value in cases.target]

    return values


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["1", "1.0", "Yes", "TRUE", "Positive", "mutant", "Mutated", "MUT", "Detected"], 1),
        (["0", "0.0", "no", "False", "neg", "Wild type", "wild-type", "WT", "Not detected"], 0),
        (["", "NA", "-", "unknown", "[Not Available]", "Not tested", "not_done"], None),
    ],
)
def test_values_are_read_as_people_write_them_and_no_burden_is_read(read, cells, value):
    assert read(cells) == [value] * len(cells)


@pytest.mark.parametrize("cell", ["2", "-1", "0.5", "+", "none", "L858R", "not mutant?"])
def test_any_other_value_is_an_error_with_its_place(read, cell):
    with pytest.raises(InputError) as raised:
        read(["yes", cell])
    assert f"clinical.csv, row 3, column EGFR: {cell!r}: expected" in str(raised.value)


def test_own_spellings_and_an_own_heading_come_first(read):
    own = {"+": True, "-": False, "Exon 19 del": True, "low": None}
    cells = ["+", "-", "exon 19 DEL", "low", "no", ""]
    found = read(cells, "Result", columns={"target": "result"}, target_values=own)
    assert found == [1, 0, 1, None, 0, None]


def test_a_target_that_no_table_has_or_that_is_a_clinical_input_is_refused(read):
    with pytest.raises(InputError, match="no column is named 'EGFR'"):
        read(["1"], "KRAS")
    with pytest.raises(InputError, match="use it as sex, so it cannot be the target"):
        read(["M"], "Gender", target="Gender", target_values={"M": True})


def test_a_target_that_is_a_declared_feature_is_refused(read, tmp_path, profile):
    read(["1", "0"])
    genes = {"genes": {"file": "clinical.csv", "columns": ["egfr"]}}
    params = profile("smoke", NO_SLIDES | {"tables.target": "EGFR", "inputs.features": genes})
    files = {"slides": {}, "annotations": {}, "embeddings": {}}
    with pytest.raises(InputError, match="egfr is the target, so it cannot be an input"):
        assemble_cohort(tmp_path, files, params.inputs, params.tables, params.classes)


def test_blanks_for_negatives_stop_the_study_but_a_rare_target_does_not(read, tmp_path, profile):
    params = profile("smoke", NO_SLIDES | {"tables.target": "EGFR"})

    def validate(cells):
        read(cells)
        files = {"slides": {}, "annotations": {}, "embeddings": {}}
        found = assemble_cohort(tmp_path, files, params.inputs, params.tables, params.classes)
        enforce(cohort_suites(*found[:3], Target(column="EGFR")), tmp_path / "docs")

    validate(["mutant"] + ["WT"] * 70)
    with pytest.raises(InputError, match="the target has only one value"):
        validate(["mutant", ""] * 25)


@pytest.mark.parametrize(
    "changes",
    [{"tables.target": "=EGFR"}, {"tables.target": "<b>"}, {"tables.columns": {"target": "EGFR"}}],
)
def test_the_target_needs_a_plain_name(profile, changes):
    with pytest.raises(InputError, match=r"tables\.target"):
        profile("smoke", changes)


def test_the_threshold_itself_is_high_and_unknown_is_neither():
    cases = pd.DataFrame({"burden": [322, 323, None], "target": [1, 0, None]})
    assert Target(323).is_high(cases).tolist() == [False, True, False]
    assert Target(column="EGFR").is_high(cases).tolist() == [True, False, False]
    assert Target(323).is_known(cases).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(5, "L??HHH"), (10, "LL??HH"), (10.5, "LLL??L"), (0.5, "???HHH")],
)
def test_a_bound_is_high_low_or_unknown_at_each_threshold(tmp_path, threshold, expected):
    cells = ["<1", "<10", "<=10", ">5", ">=10", "10"]
    (tmp_path / "t.csv").write_text("id,TMB\n" + "".join(f"{n},{c}\n" for n, c in enumerate(cells)))
    panel = TableSettings(unit="per_megabase", zero_is_unknown=None)
    cases = read_cases([tmp_path / "t.csv"], panel).cases
    write_frame(tmp_path / "cases.csv", cases.rename(columns={"mutations_per_mb": "burden"}))
    cases, target = read_frame(tmp_path / "cases.csv"), Target(threshold)
    found = target.is_high(cases).map({True: "H", False: "L"}).where(target.is_known(cases), "?")
    assert "".join(found) == expected


def test_stage_two_leaves_out_a_bound_only_where_it_straddles(profile):
    cases = pd.DataFrame({"case_id": range(41), "age": range(40, 81), "burden": [*range(40), None]})
    cases = cases.assign(burden_bound=[None] * 40 + ["<15"], stage_two_fold=cases.index % 4)
    cases = cases.assign(tmb_train=True, tmb_test=False, unseen_sites=False, unscored=None)
    settings = profile("smoke", {"stage_two.models": {"clinical": ["clinical"]}}).stage_two
    targets = {"primary": Target(20), "secondary": Target(10)}
    _, rows = fit_at_thresholds(cases, {"clinical": Available(["age"])}, targets, settings)
    assert rows[rows.case_id == 40][["threshold", "high"]].to_numpy().tolist() == [
        ["primary", False]
    ]
