import gzip

import openpyxl
import pytest

from lungtmb.errors import InputError
from lungtmb.tables import maf
from lungtmb.tables.cases import read_cases
from lungtmb.tables.settings import TableSettings

EXOMES = TableSettings(unit="count", zero_is_unknown=True, columns={})
HEADER = (
    "#version 2.4\nHugo_Symbol\tVariant_Classification\tTumor_Sample_Barcode\tMutation_Status\n"
)
FIRST, SECOND = "TCGA-ZZ-0001-01A-01D", "TCGA-ZZ-0001-01B-01D"


def variants(barcode, number=1, effect="Missense_Mutation", status="Somatic"):
    return f"TP53\t{effect}\t{barcode}\t{status}\n" * number


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return path

    return write


def counts(*paths, settings=EXOMES):
    cases = read_cases(paths, settings).cases.set_index("case_id")
    return cases.mutation_count.to_dict()


@pytest.mark.parametrize("name", ["a.maf", "a.MAF.gz", "data_mutations.txt", "calls.tsv.gz"])
def test_non_silent_somatic_variants_of_primary_tumours_count(write, name):
    text = HEADER + variants(FIRST, 2) + variants("007", 1, "Frame_Shift_Del")
    text += variants(FIRST, 1, "Splice_Site") + variants(FIRST, 4, "Silent")
    text += variants(FIRST, 8, "3'UTR") + variants(FIRST, 16, status="Germline")
    text += variants("TCGA-ZZ-0002-06A") + variants("quiet", 1, "Intron")
    expected = {"007": 1, "TCGA-ZZ-0001": 3, "TCGA-ZZ-0002": None, "quiet": None}
    assert counts(write(name, text)) == expected


def test_aliquots_are_never_added_however_the_files_come(write, tmp_path, caplog):
    first, second = HEADER + variants(FIRST, 2), HEADER + variants(SECOND, 5)
    files = [write("gdc/1/b.maf.gz", second), write("gdc/2/a.maf", first)]
    files.append(write("gdc/empty.maf", HEADER))
    joined = write("joined.maf", second + first + first)
    for paths in (files, files[::-1], [tmp_path / "gdc"], [joined], [joined, *files]):
        assert counts(*paths) == {"TCGA-ZZ-0001": 2}
    assert f"{SECOND} is not" in caplog.text and "empty.maf has no variants" in caplog.text


def test_counts_join_clinical_values_but_not_other_counts(write):
    calls = write("a.maf", HEADER + variants(FIRST, 2))
    ages = write("ages.csv.gz", "id,age\nTCGA-ZZ-0001,60\n")
    case = read_cases([calls, ages], EXOMES).cases.iloc[0]
    assert (case.site, case.age, case.mutation_count) == ("ZZ", 60, 2)
    with pytest.raises(InputError, match="cannot be mixed"):
        counts(write("portal.csv", "id,Mutation Count\nTCGA-ZZ-0009,300\n"), calls)
    with pytest.raises(InputError, match="unit: count"):
        counts(calls, settings=EXOMES.model_copy(update={"unit": "per_megabase"}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "begins with a tab-separated header"),
        (HEADER + variants("A", 1, "odd"), "row 3, column Variant_Classification: 'odd'"),
        (HEADER + variants(""), "row 3, column Tumor_Sample_Barcode"),
        (HEADER + "TP53\tSil", "row 3: has fewer cells"),
        (HEADER + variants("A") + HEADER + variants("A", 2), "A has 2 non-silent variants, but 1"),
        pytest.param(HEADER + "x" * maf.MAX_LINE_CHARACTERS, "row 3: reaches", id="long line"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(InputError, match=message):
        counts(write("a.maf", text))


def test_a_maf_is_counted_however_a_spreadsheet_saved_it(tmp_path):
    text = HEADER + variants("A", 2) + variants("A", 1, "odd") + variants("A", status="Germline")
    (tmp_path / "wide.txt").write_text(text, encoding="utf-16")
    (tmp_path / "commas.csv").write_text(text.replace("\t", ","))
    workbook = openpyxl.Workbook()
    for line in text.splitlines():
        workbook.active.append(line.split("\t"))
    workbook.save(tmp_path / "calls.xlsx")
    own = EXOMES.model_copy(update={"values": {"variant_class": {"odd": "In_Frame_Del"}}})
    for name in ("wide.txt", "commas.csv", "calls.xlsx"):
        assert counts(tmp_path / name, settings=own) == {"A": 3}


def test_a_folders_links_are_followed_and_its_hidden_folders_are_not(tmp_path):
    for folder, case in {"mafs/own": "A", "elsewhere": "B", "mafs/.trash": "C"}.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "calls.maf").write_text(HEADER + variants(case, 2))
    (tmp_path / "mafs/linked").symlink_to(tmp_path / "elsewhere")
    assert counts(tmp_path / "mafs") == {"A": 2, "B": 2}


def test_truncated_and_oversized_archives_and_empty_folders(write, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"holds no \.maf"):
        counts(tmp_path)
    path = write("a.maf.gz", HEADER + variants("A", 1000))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="incomplete gzip"):
        counts(path)
    monkeypatch.setattr(maf, "MAX_MEGABYTES", 0.001)
    with pytest.raises(InputError, match="at most"):
        counts(path)


def test_real_files(real_data):
    assert counts(real_data / "tables/maf") == {"TCGA-44-2666": 26}
