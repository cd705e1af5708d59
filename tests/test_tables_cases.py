import openpyxl
import pandas as pd
import pytest
import typer
from pydantic import ValidationError
from typer.testing import CliRunner

from lungtmb.cli.cohort import cohort
from lungtmb.errors import InputError
from lungtmb.tables.cases import read_cases, read_tables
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
        ["a.csv, row 4, column ID", "''"],
        ["a.csv, row 3, column Sex", "'M'"],
        ["a.csv, row 2, column Stage", "'T2N0'"],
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


def test_the_command_replaces_only_its_own_output(write, tmp_path):
    first, second = write("id,age\nA,60\n", "id,age\nB,70\n")
    with pytest.raises(InputError, match="not written by this command"):
        run(first, "-o", second)
    assert second.read_text() == "id,age\nB,70\n"
    for table in (first, second):
        assert "Wrote 1 case to" in run(table, "-o", tmp_path / "cases.csv").output
    assert "B,,70" in (tmp_path / "cases.csv").read_text()


def test_corrections_in_an_earlier_output_are_kept_in_a_copy(write, tmp_path):
    [table], output = write("id,age\nA,60\n"), tmp_path / "out/cases.csv"
    for age in ("61", "62", "60"):
        run(table, "-o", output)
        output.write_text(output.read_text().replace("60", age))
    run(table, "-o", output)
    ages = {path.name: path.read_text().split(",")[-5] for path in output.parent.iterdir()}
    assert ages == {"cases.csv": "60", "cases.replaced-1.csv": "61", "cases.replaced-2.csv": "62"}


def test_per_megabase_only_tcgas_zero_is_unknown(write):
    tables = write("id,TMB\nTCGA-05-0001,0\nTCGA-05-0002,4\nP1,0\n")
    settings = TableSettings(unit="per_megabase", zero_is_unknown=None)
    rates = read_cases(tables, settings).cases.set_index("case_id").mutations_per_mb
    assert rates.dropna().to_dict() == {"TCGA-05-0002": 4, "P1": 0}


def test_an_output_to_which_the_user_added_a_column_is_kept(write, tmp_path):
    [table], output = write("id,age,split\nA,60,test\n"), tmp_path / "cases.csv"
    for _ in range(2):
        run(table, "-o", output)
    header, row = output.read_text().splitlines()
    output.write_text(f"{header},slide\n{row},a.svs\n")
    with pytest.raises(InputError, match="not written by this command"):
        run(table, "-o", output)
    assert "a.svs" in output.read_text()


@pytest.mark.parametrize("name", ["cases", "cases.json", "cases.xlsx"])
def test_the_output_needs_the_suffix_that_git_ignores(write, tmp_path, name):
    with pytest.raises(InputError, match=r"end its name in \.csv"):
        run(*write("id,age\nA,60\n"), "-o", tmp_path / name)
    assert not (tmp_path / name).exists()


@pytest.fixture
def joined(write, tmp_path):
    """The lines that the command writes for tables, without their empty cells, and its output."""

    def join(*texts, options=(), paths=()):
        result = run(*write(*texts), *paths, "-o", tmp_path / "cases.csv", *options)
        lines = (tmp_path / "cases.csv").read_text().splitlines()[1:]
        lines = [line.removesuffix(",True") for line in lines]  # the mark of counts from MAFs
        return [" ".join(filter(None, line.split(","))) for line in lines], result.output

    return join


PER_MB = ["--unit", "per_megabase"]
SAMPLES = """Patient ID,Sample ID,Sample Type,Code
A,A-1,Primary,LUAD
B,B-1,Liver metastasis,LUAD
B,B-2,Primary,LUAD
C,C-1,Metastasis,LUAD
"""
MAF = "Tumor_Sample_Barcode\tVariant_Classification\n"


@pytest.mark.parametrize("heading", ["SAMPLE_ID", "Sample.ID", "Tumor_Sample_Barcode", "ID"])
def test_a_table_of_samples_joins_through_the_one_that_links_them(joined, heading):
    counts = f"{heading},Mutation Count\nA-1,10\nB-1,900\nB-2,20\nC-1,oops\nZ-1,5\n"
    for tables in ([SAMPLES, counts], [counts, SAMPLES]):
        cases, output = joined(*tables)
        assert cases == ["A 10", "B 20", "C"]
        assert "csv: 2 metastasis, 1 sample of no known patient." in output


def test_a_maf_joins_through_the_link_and_never_adds_a_patients_samples(joined):
    calls = MAF + "".join(
        f"{sample}\tMissense_Mutation\n" * n for sample, n in [("B-1", 4), ("B-2", 2), ("B-3", 7)]
    )
    cases, output = joined(SAMPLES + "B,B-3,Primary,LUAD\n", calls + "C-1\todd\n")
    assert cases == ["A", "B 2", "C"]
    assert "b.csv: 2 metastasis, 1 further aliquot of its case." in output


def test_a_patients_result_is_not_used_if_their_only_sample_is_no_primary(joined):
    cases, _ = joined(SAMPLES, "Patient,Mutation count\nB,20\nC,900\n", "Patient,Age\nC,60\n")
    assert cases == ["A", "B 20", "C 60"]


def test_a_patients_number_is_not_taken_for_a_samples(joined):
    cases, _ = joined("Patient,Sample\n1,2\n2,1\n", "Patient,Age\n1,60\n", "Sample,Sex\n1,F\n")
    assert cases == ["1 60", "2 female"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([SAMPLES + "D,A-1,Primary,\n", "Sample,Age\nA-1,60\n"], "this sample to A and to D"),
        ([SAMPLES, "Sample,Age\na-1,60\n"], "looks like sample 'A-1'"),
        ([SAMPLES + "D,D-1,Lymph node,\n"], "row 6, column Sample Type: 'Lymph node': expected"),
        (["id,Tumor stage\nA,2a\n"], "may be a T category"),
        (["id,TMB\nA,0.000004\nB,0.000009\nC,12\n"], "row 4.*mixes mutations per base"),
    ],
)
def test_what_could_be_misread_is_refused(joined, tables, message):
    with pytest.raises(InputError, match=message):
        joined(*tables, options=PER_MB)


def test_a_t_category_is_no_stage_unless_the_user_says_so(joined, caplog):
    table = "id,Tumour stage,N stage\nA,3,1\n"
    assert joined(table)[0] == ["A"] and "it is the T category" in caplog.text
    assert joined(table, options=["--column", "stage=Tumour stage"])[0] == ["A 3"]
    assert joined("id,Tumour stage,N stage\nA,IIIA,1\n")[0] == ["A 3"]


def test_rates_per_base_become_rates_per_megabase(joined, caplog):
    cases, _ = joined("id,tmb\nA,3.3e-06\nB,0\nC,0.000115\n", options=PER_MB)
    assert cases == ["A 3.3", "B 0", "C 115"] and "per base" in caplog.text


def test_bounds_read_back_and_failed_assays_are_named(joined, tmp_path, caplog):
    table = "id,TMB,split\nA,< 1,\nB,≥50,test\nC,QNS,\nD,7,\nE,QNS,\n"
    expected = ["A <1", "B >=50 held_out", "C", "D 7", "E"]
    assert joined(table, options=PER_MB)[0] == expected
    assert "column TMB: read as unknown: 'QNS' (2)" in caplog.text
    assert joined((tmp_path / "cases.csv").read_text(), options=PER_MB)[0] == expected


def test_any_value_can_be_given_a_meaning(joined):
    table = "id,Sex,Stage,Smoker,TMB,Sample type\nA,2.0,Stage 0,YES,high,T\nB,1,I,no,3,LN\n"
    meanings = ["sex:2=F", "stage:stage 0=unknown", "smoking:yes=current", "sample_type:T=primary"]
    meanings += ["sample_type:LN=metastasis", "mutations_per_mb:high=>=20"]
    options = [part for meaning in meanings for part in ("--value", meaning)]
    assert joined(table, options=PER_MB + options)[0] == ["A female current >=20", "B"]
    with pytest.raises(InputError, match="expected FIELD:VALUE=MEANING"):
        joined(table, options=["--value", "weight:1=2"])


def test_a_wrong_column_takes_a_few_lines(joined):
    table = "id,Sex,Age\n" + "".join(f"P{n},{n % 2},{1400 + n}\n" for n in range(500))
    with pytest.raises(InputError) as raised:
        joined(table)
    *ages, zeros, ones = raised.value.problems
    assert zeros.startswith("a.csv, rows 2, 4, 6 and 247 more, column Sex: '0': expected")
    assert "--value sex:VALUE=MEANING" in zeros and "'1'" in ones
    assert len(ages) == 6 and "rows 7, 8, 9 and 492 more, column Age: also '1405'," in ages[-1]


def test_rows_are_selected_across_tables_and_the_others_stop_nothing(joined):
    samples = SAMPLES + "A,A-2,Primary,BRCA\nD,D-1,odd,SKCM\n=E,E-1,Primary,SKCM\nF,F-1,,LUSC\n"
    patients = "Patient ID,Stage\nA,I\nD,Breslow 2\nG,odd\nF,II\n"
    calls = MAF + "A-1\tSplice_Site\nA-2\tSplice_Site\nD-1\todd\n"
    cases, output = joined(patients, samples, calls, options=["--where", "code=luad"])
    assert cases == ["A 1 1", "B", "C"]
    assert "a.csv: 3 not selected." in output and "c.csv: 2 not selected." in output
    either = ["--where", "Code=LUSC", "--where", "Code=LUAD"]
    assert joined(patients, samples, options=either)[0] == ["A 1", "B", "C", "F 2"]
    both = ["--where", "Code=LUAD", "--where", "Sample Type=Primary"]
    assert joined(patients, samples, options=both)[0] == ["A 1", "B"]


@pytest.mark.parametrize(
    ("condition", "message"),
    [("Cod=LUAD", "no column is named 'Cod'"), ("Code=LUDA", "holds 'LUAD'"), ("Code", "COLUMN=")],
)
def test_a_misspelt_condition_is_refused(joined, condition, message):
    with pytest.raises(InputError, match=message):
        joined(SAMPLES, options=["--where", condition])


def test_named_worksheets_join_in_the_order_given(joined, tmp_path):
    workbook = openpyxl.Workbook()
    sheets = {"Old": ["Age", "odd"], "Patients": ["Age", 60], "Checked": ["Age", 61]}
    for title, (heading, value) in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.append(["Case", heading])
        sheet.append(["A", value])
    workbook.save(path := tmp_path / "book.xlsx")

    def read(*titles):
        return joined(paths=[path], options=[p for title in titles for p in ("--sheet", title)])[0]

    assert (read("patients"), read("Checked", "Patients")) == (["A 60"], ["A 61"])
    with pytest.raises(InputError, match=r"'Old', 'Patients', 'Checked' each .* --sheet"):
        read()
    with pytest.raises(InputError, match="no visible worksheet named 'Cheked'"):
        read("Patients", "Cheked")


@pytest.mark.parametrize("types", [("Primary", "Metastasis"), ("Tumor", "Normal")])
def test_sample_types_under_another_heading_are_not_passed_over(write, types):
    table = "id,Specimen type,Origin,ECG,TMB\nA,Biopsy,{},Normal,3\nB,Biopsy,{},Abnormal,9\n"
    table = table.format(*types)
    with pytest.raises(InputError, match=r"row 3, column Origin.*sample_type=NAME"):
        read_cases(write(table), settings("per_megabase"))
    named = read_cases(write(table), settings("per_megabase", sample_type="Origin"))
    assert rows(named.cases) == ["A,,,,,,3.0", "B,,,,,,"]
    noted = read_cases(write(table.replace("Origin", "Note")), settings("per_megabase"))
    assert rows(noted.cases) == ["A,,,,,,3.0", "B,,,,,,9.0"]


def test_samples_named_after_their_patients_need_a_link(write):
    tables = ["Sample Identifier,TMB\nP-1-T01,3\n", "Patient Identifier,Age\nP-1,50\n"]
    with pytest.raises(InputError, match="'P-1-T01' looks like a sample of the patient 'P-1'"):
        read_cases(write(*tables), settings("per_megabase"))
    linked = read_cases(write(*tables, "Patient,Sample\nP-1,P-1-T01\n"), settings("per_megabase"))
    assert rows(linked.cases) == ["P-1,,50.0,,,,3.0"]


def test_a_row_with_a_stray_delimiter_stops_the_run_only_if_it_may_be_selected(write):
    table = "id,Note,Code,TMB\nA,,LUAD,3\nB,left, upper,{},4\n"
    chosen = TableSettings(unit="per_megabase", zero_is_unknown=None, where={"Code": "LUAD"})
    assert rows(read_cases(write(table.format("BRCA")), chosen).cases) == ["A,,,,,,3.0"]
    with pytest.raises(InputError, match="row 3: has more cells"):
        read_cases(write(table.format("luad")), chosen)


def test_rows_of_statistics_are_no_cases(write):
    table = "id,Age\nA,50\nTotal (n=1),50\nSubtotal,50\nMean (SD),50 (0)\nMax,50\nn = 1,\n"
    assert rows(read_cases(write(table), settings()).cases) == ["A,,50.0,,,,"]


def test_a_clinical_stage_is_named_as_such(write):
    with pytest.raises(InputError, match=r"'cIIIA': this is a clinical stage.*--value stage"):
        read_cases(write("id,Stage\nA,cIIIA\n"), settings())


def test_counts_from_a_maf_stay_marked_in_the_written_table(write, tmp_path):
    maf, counts = write(
        "Tumor_Sample_Barcode\tVariant_Classification\nA\tSplice_Site\n", "id,Mutations\nB,5\n"
    )
    written = tmp_path / "cases.csv"
    assert "need their own thresholds" in run(maf, "-o", written).output
    (table,), _ = read_tables([written], settings())
    assert table.from_maf and table.records == {"A": {"mutation_count": 1}}
    with pytest.raises(InputError, match="cannot be mixed"):
        read_cases([written, counts], settings())
