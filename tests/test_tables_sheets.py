import re
from datetime import datetime
from zipfile import ZipFile

import openpyxl
import pytest
import xlwt

from lungtmb.errors import InputError
from lungtmb.tables import grids
from lungtmb.tables.clinical import parse_name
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
    assert read(tmp_path, text).rows == {row: {"id": "007", "age": "NA"}}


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["Zürich", "São Paulo", "5 µm", "\N{EM DASH}1"])
def test_excels_three_encodings_are_read(tmp_path, encoding, name):
    assert read(tmp_path, f"case id\tsex\r\n{name}\tF\r\n", encoding).rows[2]["id"] == name


def test_odd_signs_in_utf8_stay_and_another_alphabets_code_page_is_refused(tmp_path):
    sign = "\N{MINUS SIGN}0.5"
    assert read(tmp_path, f"case id,age\n007,1\n012,{sign}\n").rows[3]["age"] == sign
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(tmp_path, "case id\nМосква\n", "cp1251")  # noqa: RUF001


@pytest.mark.parametrize(
    "name",
    [
        *("St John\u2019s", "Hawai\u2018i", "non\u2013smoker", "type“adeno”", "pain•cough"),
        *("TruSight™", "Cœur", "Müller", "Šimek", "Košice", "Miloš", "Vršac", "Božena", "Krško"),
    ],
)
def test_the_rarer_signs_and_letters_of_windows_are_read(tmp_path, name):
    assert read(tmp_path, f"case id,sex\r\n{name},F\r\n", "cp1252").rows[2]["id"] == name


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
    rows = read_workbook(tmp_path, workbook).rows
    assert parse_name(rows[3].pop("id")) == "007"
    assert rows == {
        3: {"age": "64.5", "sex": "F"},
        4: {"id": "B", "age": "=1+1", "sex": "F"},  # never calculated, so not blank
    }


def test_a_calculated_formula_gives_its_result(tmp_path):
    workbook_of(["Case ID", "Age"], ["A", "=60+4"]).save(tmp_path / "new.xlsx")
    with ZipFile(tmp_path / "new.xlsx") as new, ZipFile(tmp_path / "saved.xlsx", "w") as saved:
        for name in new.namelist():
            saved.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>64</v>", new.read(name)))
    assert read_sheet(tmp_path / "saved.xlsx", COLUMNS, "id").rows[2]["age"] == "64"


def test_an_old_workbook_is_read_as_it_looks(tmp_path):
    workbook = xlwt.Workbook()
    sheet, hidden = workbook.add_sheet("Cases"), workbook.add_sheet("Old")
    for number, row in enumerate([["Cohort"], ["Case ID", "Age", "Sex"], [7, 64.5], ["B", True]]):
        for column, value in enumerate(row):
            sheet.write(number, column, value)
    sheet.write_merge(2, 3, 2, 2, "F")
    hidden.write(0, 0, "Case ID")
    hidden.visibility = 1
    workbook.save(path := tmp_path / "table.XLS")
    assert read_sheet(path, COLUMNS, "id").rows == {
        3: {"id": "7", "age": "64.5", "sex": "F"},
        4: {"id": "B", "age": "True", "sex": "F"},
    }
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="not a readable workbook"):
        read_sheet(path, COLUMNS, "id")


def test_text_and_new_workbooks_may_be_named_xls(tmp_path):
    (tmp_path / "a.xls").write_text("Case ID\tAge\nA\t60\n")
    workbook_of(["Case ID", "Age"], ["A", 60]).save(tmp_path / "b.xls")
    for name in ("a.xls", "b.xls"):
        assert read_sheet(tmp_path / name, COLUMNS, "id").rows == {2: {"id": "A", "age": "60"}}


@pytest.fixture(params=[".xlsx", ".xls"])
def formatted(request, tmp_path):
    """The cells of a row whose ID and age have one value and one number format."""

    def cells(value, number_format):
        if request.param == ".xlsx":
            workbook = workbook_of(["Case ID", "Age"], [value, value])
            for cell in workbook.active[2]:
                cell.number_format = number_format
        else:
            sheet = (workbook := xlwt.Workbook()).add_sheet("Cases")
            for column, heading in enumerate(["Case ID", "Age"]):
                sheet.write(0, column, heading)
                sheet.write(1, column, value, xlwt.easyxf(num_format_str=number_format))
        workbook.save(path := tmp_path / f"table{request.param}")
        return read_sheet(path, COLUMNS, "id").rows[2]

    return cells


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (190042, "00-0000", "19-0042"),
        (42, r"\S00\-000", "S00-042"),
        (12345, '"LU "000', "LU 12345"),
        (3.1, "0.00", "3.10"),
        (3.1, "0.0#", "3.1"),
        (1234, "#,##0_);[Red](#,##0)", "1234"),
        (123456789012, "General", "123456789012"),
    ],
)
def test_an_id_is_as_the_sheet_shows_it_and_a_number_is_whole(
    formatted, value, number_format, shown
):
    cells = formatted(value, number_format)
    assert (parse_name(cells["id"]), float(cells["age"])) == (shown, value)


@pytest.mark.parametrize(
    ("value", "number_format", "cause"),
    [
        (datetime(2019, 7, 1), "mmm-yy", "a date"),
        (12000, "0.00E+00", "number format"),
        (3.14, "0.0", "number format"),
        (1234567890123450000, "General", "only 15 digits"),
    ],
)
def test_an_id_that_a_workbook_has_changed_is_refused(formatted, value, number_format, cause):
    with pytest.raises(ValueError, match=cause):
        parse_name(formatted(value, number_format)["id"])


def test_r_writes_a_space_as_a_dot_which_is_then_no_prefix(tmp_path):
    assert read(tmp_path, "Case.ID,Tumor.age,demographic.sex\nA,2,F\n").rows[2].keys() == {
        "id",
        "sex",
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
