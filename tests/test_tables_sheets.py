import openpyxl
import pytest

from lungtmb.errors import InputError
from lungtmb.tables import grids
from lungtmb.tables.sheets import read_sheet

COLUMNS = {"id": ["barcode", "case id"], "age": ["age_at_index", "age"], "sex": ["sex"]}


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode(encoding))
    return read_sheet(path, COLUMNS, "id")


def read_workbook(tmp_path, workbook):
    workbook.save(tmp_path / "table.xlsx")
    return read_sheet(tmp_path / "table.xlsx", COLUMNS, "id")


def workbook_of(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("Case ID,Age\n007,NA\n", 2),
        ("\ufeffcase_id;AGE\r\n 007 ;NA\r\n", 2),
        ('"Case ID", "Age"\n"007", "NA"\n', 2),
        ("Lung cases, 2024\n\ncase id;age\n;\n007;NA\n# the end\n", 5),
        ("#Case ID\tAge\n#STRING\tNUMBER\nCASE_ID\tAGE\n007\tNA\n", 4),
        ("#case_id\tage\n007\tNA\n", 2),
        ("barcode\tage\nbarcode\tyears\nCDE_ID:1\tCDE_ID:2\n007\tNA\n", 4),
        ("cases.case_id\tdemographic.age\n007\tNA\n", 2),
        ("age,case id,age_at_index,barcode\n1,x,NA,007\n", 2),
    ],
)
def test_layouts_give_the_same_cells(tmp_path, text, row):
    assert read(tmp_path, text).to_dict("index") == {row: {"id": "007", "age": "NA"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ("name,age\nA,60\n", "no column for id"),
        ("case id,age\nA,60,5\n", "row 2: has more cells"),
        ('case id,age\nA,"60\nB,70\n', "row 2: check the quotation marks"),
        ("case id,age,Age\nA,60,61\n", "columns 2 and 3 are both named"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        read(tmp_path, "case id\nZürich\n", encoding)


def test_absent_broken_and_oversized_files(tmp_path, monkeypatch):
    path = tmp_path / "table.xlsx"
    with pytest.raises(InputError, match="cannot be read"):
        read_sheet(path, COLUMNS, "id")
    path.write_text("case id\nA\n")
    with pytest.raises(InputError, match="not a readable workbook"):
        read_sheet(path, COLUMNS, "id")
    monkeypatch.setattr(grids, "MAX_MEGABYTES", 0)
    with pytest.raises(InputError, match="at most 0 MB"):
        read_sheet(path, COLUMNS, "id")


def test_a_workbook_is_read_as_it_looks(tmp_path):
    workbook = workbook_of(["Cohort"], ["Case ID", "Age", "Sex"], [7, 64.5, "F"], ["B", "=1+1"])
    workbook.active["A3"].number_format = "000"
    workbook.active.merge_cells("C3:C4")
    workbook.create_sheet("Notes", 0).append(["Read me"])
    assert read_workbook(tmp_path, workbook).to_dict("index") == {
        3: {"id": "007", "age": "64.5", "sex": "F"},
        4: {"id": "B", "age": "=1+1", "sex": "F"},  # never calculated, so not blank
    }


def test_two_worksheets_of_cases_are_refused(tmp_path):
    workbook = workbook_of(["Case ID"], ["A"])
    workbook.copy_worksheet(workbook.active)
    with pytest.raises(InputError, match="worksheets"):
        read_workbook(tmp_path, workbook)


def test_a_vast_worksheet_is_refused(tmp_path):
    workbook = workbook_of(["Case ID"], ["A"])
    workbook.active["Z1000000"] = "stray"
    with pytest.raises(InputError, match="A1:Z1000000"):
        read_workbook(tmp_path, workbook)
