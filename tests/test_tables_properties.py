import csv
import gzip
import io
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lungtmb.errors import InputError
from lungtmb.tables import grids
from lungtmb.tables.cases import read_cases
from lungtmb.tables.settings import TableSettings

PANEL = TableSettings(unit="count", zero_is_unknown=False, columns={})
SEEDED = settings(derandomize=True, max_examples=60, deadline=None, database=None)
HEADINGS = ["Case ID", "Age", "Sex", "Stage", "Smoking", "Mutation Count"]
MAF_HEADER = b"Variant_Classification\tTumor_Sample_Barcode\n"

patients = st.dictionaries(
    st.text("0123456789", min_size=4, max_size=4),
    st.tuples(
        st.none() | st.integers(1, 120),
        st.sampled_from([None, "female", "male"]),
        st.none() | st.integers(1, 4),
        st.sampled_from([None, "never", "current", "former", "former_over_15y"]),
        st.none() | st.integers(0, 10**5),
    ),
    max_size=6,
)
pieces = [b",", b"\t", b";", b"\n", b"\r", b'"', b"#", b" ", b"A", b"7", b"IIIA", b"Silent", b"id"]
noise = st.lists(st.sampled_from(pieces) | st.binary(max_size=3), max_size=20).map(b"".join)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.txt"


def read(path, content):
    path.write_bytes(content)
    return read_cases([path], PANEL).cases


@SEEDED
@given(
    patients,
    st.permutations(range(len(HEADINGS))),
    st.sampled_from("\t,;|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "Resections, 2024\n\n", "# exported\n"]),
    st.sampled_from([bytes, gzip.compress]),
)
def test_any_way_of_saving_reads_back(path, patients, order, mark, newline, quoting, top, pack):
    rows = [HEADINGS, *([case, *values] for case, values in patients.items())]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=mark, lineterminator=newline, quoting=quoting)
    writer.writerows([row[column] for column in order] for row in rows)
    cases = read(path, pack((top + text.getvalue()).encode())).drop(columns="site")
    found = cases.set_index("case_id").to_dict("index")
    assert {case: tuple(values.values()) for case, values in found.items()} == patients


@settings(SEEDED, max_examples=200)
@given(st.sampled_from([b"", b"\x1f\x8b", b"id,age,stage\n", MAF_HEADER]), noise)
def test_any_bytes_give_cases_or_a_message_that_names_the_file(path, start, rest):
    try:
        assert read(path, start + rest).case_id.is_unique
    except InputError as error:
        assert all(problem.startswith(path.name) for problem in error.problems)


@SEEDED
@given(st.lists(st.tuples(st.sampled_from(["Silent", "In_Frame_Del"]), st.sampled_from("ABC"))))
def test_a_maf_counts_each_samples_variants_in_any_order(path, variants):
    cases = read(path, MAF_HEADER + "".join(f"{a}\t{b}\n" for a, b in variants).encode())
    assert dict(zip(cases.case_id, cases.mutation_count, strict=True)) == {
        sample: variants.count(("In_Frame_Del", sample)) for _, sample in variants
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id\n" + b"A\n" * 10**6, "1,000,001 rows"),
        (b"id" + b"," * 10**4 + b"\nA" * 10**4, "10,001 columns"),
        (b"id,age\nA," + b"1" * 2001, "at most 2,000 characters"),
        (gzip.compress(b"id\n" + b"A" * 3 * 10**6), "at most 3 MB"),
    ],
    ids=["rows", "cells", "characters", "unpacked"],
)
def test_limits_on_text(path, monkeypatch, content, message):
    monkeypatch.setattr(grids, "MAX_MEGABYTES", 3)
    with pytest.raises(InputError, match=message):
        read(path, content)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            b"</sheetData>",
            b'</sheetData><mergeCells><mergeCell ref="B1:XFD1048576"/></mergeCells>',
            "more than 2,000,000 cells",
        ),
        (b"<worksheet", b'<!DOCTYPE x [<!ENTITY a "b">]><worksheet', "not a readable workbook"),
    ],
)
def test_vast_merges_and_xml_entities_are_refused(tmp_path, old, new, message):
    workbook, saved, edited = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    workbook.active.append(["Case ID"])
    workbook.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    with pytest.raises(InputError, match=message):
        read(tmp_path / "table.xlsx", edited.getvalue())
