import pandas as pd
import pytest
import typer
from pydantic import ValidationError
from typer.testing import CliRunner

from lungtmb.cli.cohort import cohort
from lungtmb.errors import InputError
from lungtmb.tables.cases import join_tables, read_cases
from lungtmb.tables.records import read_clinical
from lungtmb.tables.settings import TableSettings

HOSPITAL = """Resections
Patient ID;Hospital;Age;Sex;Stage;Smoking status;TMB (mut/Mb)
012;NA;64;F;IIIA;ex-smoker;12,5

007;Nord;;male;Stage 1;never;0
020;;;;;;
Mean;;64;;;;6,25
Source: tumour board;;;;;;
"""


def settings(unit="count", **columns):
    return TableSettings(unit=unit, zero_is_unknown=None, columns=columns)


def rows(frame):
    return frame.to_csv(index=False, header=False).splitlines()


@pytest.fixture
def write(tmp_path):
    def write(*texts):
        paths = [tmp_path / f"{name}.csv" for name in "abc"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        return paths

    return write


def run(*arguments):
    app = typer.Typer()
    app.command()(cohort)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_hospital_sheet(write):
    assert rows(read_cases(write(HOSPITAL), settings("per_megabase")).cases) == [
        "007,Nord,,male,1,never,0.0",
        "012,NA,64.0,female,3,former,12.5",
        "020,,,,,,",
    ]


def test_no_tables_give_no_cases():
    cases, conflicts = read_cases([], settings())
    assert cases.empty and conflicts.empty
    assert ",".join(cases) == "case_id,site,age,sex,stage,smoking,mutation_count"


def test_samples_give_their_patient_the_primary_tumours_values(write):
    paths = write(
        "sampleID,tissue_source_site,tobacco_smoking_history,Mutation Count,TMB\n"
        "TCGA-07-0001-02,7,4,900,30\nTCGA-07-0001-01,7,4,300,10\nTCGA-07-0002-01,7,1,0,0\n"
    )
    assert rows(read_cases(paths, settings()).cases) == [
        "TCGA-07-0001,07,,,,former_within_15y,300",
        "TCGA-07-0002,07,,,,never,",
    ]


def test_only_the_primary_diagnosis_counts(write):
    paths = write(
        "case_id,case_submitter_id,diagnosis_is_primary_disease,age_at_diagnosis,tumor_stage\n"
        "f00d,A,false,27000,stage iv\nf00d,A,true,22000,stage ib\nf00d,A,true,22000,'--\n"
    )
    assert rows(read_cases(paths, settings()).cases) == ["A,,60.0,,1,,"]


def test_the_first_table_wins_and_later_ones_fill_gaps(write):
    cases, conflicts = read_cases(write("id,age,sex\nA,60,\n", "id,age,sex\nA,61,F\n"), settings())
    assert rows(cases) == ["A,,60.0,female,,,"]
    assert rows(conflicts) == ["A,age,60.0,a.csv,61.0,b.csv"]


def test_every_fault_of_every_table_is_listed(write):
    paths = write("ID,Stage,Sex\nA,T2N0,F\nA,,M\n,I,\n", "ID,Smoking\n=B1,2\n")
    with pytest.raises(InputError) as raised:
        read_cases(paths, settings())
    assert [problem.split(": ")[:2] for problem in raised.value.problems] == [
        ["a.csv, row 2, column Stage", "'T2N0'"],
        ["a.csv, row 3, column Sex", "'M'"],
        ["a.csv, row 4, column ID", "''"],
        ["b.csv, row 2, column ID", "'=B1'"],
        ["b.csv, row 2, column Smoking", "'2'"],
    ]
    assert "case A has 'F' in row 2" in raised.value.problems[1]


def test_a_burden_in_the_other_unit_names_the_parameter(write):
    with pytest.raises(InputError, match="unit: per_megabase"):
        read_cases(write(HOSPITAL), settings())


def test_ids_that_lost_their_zeros_do_not_become_new_cases(write):
    with pytest.raises(InputError, match="'7' looks like '007'"):
        read_cases(write("id,age\n007,60\n", "id,sex\n7,F\n"), settings())


def test_an_accent_joins_however_it_is_stored(write):
    paths = write("id,age\nZoe\u0308,60\n", "id,sex\nZo\u00eb,F\n")
    assert rows(read_cases(paths, settings()).cases) == ["Zo\u00eb,,60.0,female,,,"]


def test_a_split_is_kept_but_never_settled_by_the_order_of_tables(write):
    first = "id,Sample Type,Set\nA,Normal,Test\nB,Primary,held-out\nC,Primary,\n"
    cases = read_cases(write(first), settings(split="Set")).cases
    assert cases.split.fillna("").tolist() == ["held_out", "held_out", ""]
    with pytest.raises(InputError, match=r"b\.csv: case A is development, but not in a\.csv"):
        read_cases(write(first, "id,split\nA,train\n"), settings(split="Set"))


def test_a_lobe_is_no_site_unless_the_user_says_so(write):
    paths = write("id,Site\nA,RLL\n")
    with pytest.raises(InputError, match="'RLL' is a part of the lung"):
        read_cases(paths, settings())
    assert read_cases(paths, settings(site="Site")).cases.site.tolist() == ["RLL"]


def test_clinical_values_alone_need_no_unit(write):
    (path,) = write("id,age,TMB,Mutation count,split\nA,60,pending,pending,fold 1\n")
    assert rows(join_tables([read_clinical(path)]).cases) == ["A,,60.0,,,"]


def test_the_users_column_names_come_first_and_must_exist(write):
    paths = write("id,age,Alter\nA,60,61\n")
    assert read_cases(paths, settings(age="alter")).cases["age"].tolist() == [61]
    with pytest.raises(InputError, match="no column is named 'Altre'"):
        read_cases(paths, settings(age="Altre"))
    with pytest.raises(ValidationError):
        settings(weight="kg")


def test_the_commands_output_reads_back(write, tmp_path):
    paths = write(HOSPITAL, "Nr,Age\n012,65\n")
    output = tmp_path / "cases.csv"
    result = run(*paths, "-o", output, "--unit", "per_megabase", "--column", "case_id=Nr")
    assert "mutations_per_mb from 'TMB (mut/Mb)'" in result.output
    assert "Conflicts" in result.output
    assert "012,NA,64,female,3,former,12.5" in output.read_text()
    pd.testing.assert_frame_equal(
        read_cases([output], settings("per_megabase")).cases,
        read_cases(paths[:1], settings("per_megabase")).cases,
    )


@pytest.mark.parametrize(("options", "line"), [([], "A,,,,,,"), (["--keep-zeros"], "A,,,,,,0")])
def test_a_count_of_zero_is_kept_on_request(write, tmp_path, options, line):
    run(*write("id,mutation count\nA,0\n"), "-o", tmp_path / "cases.csv", *options)
    assert (tmp_path / "cases.csv").read_text().splitlines()[1] == line


def test_the_command_never_overwrites_an_input(write, tmp_path):
    [table] = write("id,age\nA,60\n")
    (tmp_path / "link.csv").symlink_to(table)
    with pytest.raises(InputError, match="one of the input tables"):
        run(table, "-o", tmp_path / "link.csv")
    assert table.read_text() == "id,age\nA,60\n"
