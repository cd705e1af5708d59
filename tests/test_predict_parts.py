"""The parts of `predict` that need no trained model."""

import csv
import shutil
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock

from lungtmb.errors import InputError
from lungtmb.pipeline.files import distinct, safe_name
from lungtmb.pipeline.store import cached
from lungtmb.prediction.assessment import percent_steps
from lungtmb.prediction.case import parse_values, single_case
from lungtmb.prediction.output_folder import (
    LOCK_FILE,
    SCRATCH_FOLDER,
    claimed,
    publish,
    scratch_folder,
)
from lungtmb.prediction.result import write_sheet
from lungtmb.prediction.table import CaseFiles, read_case_table
from lungtmb.tables.settings import Reading

MODEL = SimpleNamespace(
    networks=["histology"], declared_features=["genes.TP53"], declared_categories=[]
)


def test_steps_are_the_nearest_that_add_up_to_100():
    rng = np.random.default_rng(0)
    for counts in (
        rng.integers(0, rng.choice([4, 1000], (200, 1)), (200, 6)) + np.eye(6, dtype=int)[0]
    ):
        steps = np.array(list(percent_steps(dict(zip("abcdef", counts, strict=True))).values()))
        exact = 100 * counts / counts.sum()
        choices = exact // 5 * 5 + np.array(list(product([0, 5], repeat=6)))
        nearest = np.abs(choices[choices.sum(axis=1) == 100] - exact).sum(axis=1).min()
        assert steps.sum() == 100 and not (steps % 5).any() and not steps[counts == 0].any()
        assert np.abs(steps - exact).sum() == pytest.approx(nearest)


def test_odd_names_become_distinct_plain_ones(tmp_path):
    odd = ["a/b", "a_b", "a b", "..", ".", "", "NUL", "con.1", "a.", "-x", "é", "è", "x" * 300]
    names = [safe_name(name) for name in odd]
    for name in names:
        (tmp_path / name).mkdir()
    assert len(list(tmp_path.iterdir())) == len(odd)
    assert not any(n.startswith((".", "-", "con.")) or n.endswith(".") or n == "NUL" for n in names)
    assert safe_name("TCGA-05-4244.1") == "TCGA-05-4244.1"
    assert distinct(["a", "A", "a_2", "b"]) == ["a", "A_2", "a_2_2", "b"]


def test_a_spreadsheet_sees_no_formula(tmp_path):
    write_sheet(tmp_path / "s.csv", [{"a": "=1+1", "b": " @x", "c": -0.5, "d": None, "e": "x;=1"}])
    _, row = csv.reader((tmp_path / "s.csv").read_text().splitlines())
    assert row == ["'=1+1", "' @x", "-0.5", "", "x;=1"]


def writing(**files):
    def write(folder):
        (scratch,) = (each for each in folder.parents if each.name == SCRATCH_FOLDER)
        (scratch / "tile.jpg").write_text("a patient's pixels")
        for name, text in files.items():
            (folder / name).write_text(text)

    return write


def contents(folder):
    return {p.name: p.read_text() for p in folder.rglob("[!.]*") if p.is_file()}


def test_what_a_killed_run_stored_is_never_taken_for_a_result(tmp_path):
    def stored(text):
        entry = cached("kind", "key", lambda folder: (folder / "file").write_text(text), scratch)
        return (entry / "file").read_text()

    scratch = scratch_folder(tmp_path / "out")
    with claimed(tmp_path / "out"):
        assert stored("old") == stored("same key") == "old"
        shutil.copytree(scratch, tmp_path / "left")
    (tmp_path / "left").rename(scratch)
    with claimed(tmp_path / "out"):
        assert stored("new") == "new"


def test_only_a_runs_own_unchanged_files_are_replaced(tmp_path):
    (tmp_path / "notes").write_text("mine")
    publish(tmp_path, ["main", "a", "b"], "first", writing(main="1", a="1", b="1"))
    (tmp_path / "b").write_text("edited")
    publish(tmp_path, ["main", "a", "b"], "first", pytest.fail)
    for name in ("b", "notes"):
        with pytest.raises(InputError, match=f"would overwrite {name}"):
            publish(tmp_path, ["main", name], "second", pytest.fail)
    publish(tmp_path, ["main"], "second", writing(main="2"))
    assert contents(tmp_path) == {"notes": "mine", "main": "2", "b": "edited"}
    (tmp_path / "main").unlink()
    publish(tmp_path, ["main"], "second", writing(main="again"))
    assert contents(tmp_path)["main"] == "again"


def test_an_interrupted_or_second_run_changes_nothing(tmp_path):
    def interrupted(folder):
        writing(main="2")(folder)
        raise KeyboardInterrupt

    publish(tmp_path, ["main"], "first", writing(main="1"))
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, ["main"], "second", interrupted)
    with FileLock(tmp_path / LOCK_FILE), pytest.raises(InputError, match="another run"):
        publish(tmp_path, ["main"], "second", pytest.fail)
    with pytest.raises(InputError, match="cannot be written"):
        publish(tmp_path / "main", ["main"], "second", pytest.fail)
    assert contents(tmp_path) == {"main": "1"}


def test_git_ignores_a_new_output_folder(run, tmp_path):
    run(tmp_path, "git", "init")
    publish(tmp_path / "out", ["main"], "first", writing(main="1"))
    assert run(tmp_path, "git", "status", "--porcelain") == ""


def test_git_ignores_the_results_in_a_folder_of_the_users(run, tmp_path):
    run(tmp_path, "git", "init")
    (tmp_path / ".gitignore").write_text("draft")
    for name in ("draft", "prediction.py", ".lungtmb-release"):
        (tmp_path / name).touch()
    names = ["prediction.json", "prediction.html", "Jones.patterns.geojson", "Jones.attention.png"]
    for key in ("first", "second"):
        publish(tmp_path, names, key, writing(**dict.fromkeys(names, key)))
    seen = run(tmp_path, "git", "ls-files", "--others", "--exclude-standard").split()
    assert seen == [".gitignore", ".lungtmb-release", "prediction.py"]
    ignored = (tmp_path / ".gitignore").read_text()
    assert ignored.count("prediction.html") == 1 and "Jones" not in ignored


def read(tmp_path, text, *others, folder=None, mpp=None, **reading):
    paths = [tmp_path / f"{number}.csv" for number in range(1 + len(others))]
    for path, content in zip(paths, [text, *others], strict=True):
        path.write_text(content)
    files = CaseFiles(paths[0], paths[1:], folder, mpp=mpp)
    return read_case_table(files, MODEL, Reading(**reading)).cases


def test_tables_join_into_cases(tmp_path):
    (tmp_path / "scans/deep").mkdir(parents=True)
    (tmp_path / "scans/deep/a.svs").touch()
    first, second = read(
        tmp_path,
        "Patient ID;File;MPP;Age;Exclude;TP53\n007;a;0,5;61;;1\n007;b.svs;;61;;1\n"
        "007;c.svs;;;blurred;\nB;d.svs;;;;\n",
        "case,age,stage,TMB,mutation count,genes.TP53\n"
        "007,62,IB,pending,pending,0\nB,70,,,,0\nC,80,II,,,1\n",
        folder=tmp_path / "scans",
        mpp=0.25,
    )
    assert [(s.path.relative_to(tmp_path).as_posix(), s.mpp) for s in first.slides] == [
        ("scans/deep/a.svs", 0.5),
        ("scans/b.svs", 0.25),
    ]
    assert (first.case_id, first.values) == ("007", {"age": 61, "stage": 1, "genes.TP53": 1})
    set_aside, conflict = first.notices
    assert "excluded" in set_aside and "61.0 in 0.csv" in conflict and "62.0 in 1.csv" in conflict
    assert second.values == {"age": 70, "genes.TP53": 0}
    assert parse_values({"genes.TP53": "0,5", "age": None}, ["genes.TP53"]) == {"genes.TP53": 0.5}


def test_a_frozen_section_beside_a_diagnostic_slide_is_set_aside_as_in_a_study(tmp_path):
    names = ["TCGA-05-4244-01Z-00-DX1.svs", "TCGA-05-4244-01A-01-TS1.svs"]
    rows = "".join(f"{name[:12]},{name}\n" for name in [*names, "TCGA-05-4249-01A-01-BS1.svs"])
    listed, only_frozen = read(tmp_path, f"case,slide\n{rows}")
    for case in (listed, single_case([tmp_path / name for name in names], None, None, {})):
        assert [path.name for path in case.paths] == names[:1]
        assert case.notices == [f"{names[1]} is set aside: frozen section."]
    assert len(only_frozen.paths) == 1  # which is mapped, and refused a score


def test_only_primary_tumours_are_scored_and_every_other_row_is_counted(tmp_path, caplog):
    cases = read(
        tmp_path,
        "case,slide,age,Sample type,exclude,Test date\nA,a,60,Primary,#N/A,2020\nA,n,,Normal,,\n"
        "B,b,61,Metastasis,,\nB,b2,,,,\nC,c,odd,Primary,withdrawn,\nD,d,62,,NULL,\n"
        "Total,,183,,,\nSource: tumour board,,,,,\n",
        "patient,sample,sample type,stage\nD,D1,Recurrence,\nZ,Z1,odd,odd\n",
    )
    assert [(c.case_id, [path.name for path in c.paths]) for c in cases] == [
        ("A", ["a"]),
        ("B", []),
        ("C", []),
        ("D", []),
    ]
    assert not cases[0].refusal and "normal tissue" in cases[0].notices[0]
    assert "metastasis" in cases[1].refusal and "recurrence" in cases[3].refusal
    assert "excluded" in cases[2].refusal and not cases[2].values
    counted = ["2 metastasis", "2 total or note", "1 excluded", "1 normal", "1 not among the cases"]
    assert all(part in caplog.text for part in counted)


def test_headings_meanings_selection_and_links_are_a_studys(tmp_path):
    (case,) = read(
        tmp_path,
        "Sample ID,slide,Organ,TP53,exclude\ns1,a,lung,mut,\ns2,b,skin,odd,yes\n",
        "MRN,Sample ID,Geschlecht\nA,s1,w\nB,s2,odd\n",
        columns={"case_id": "MRN", "sex": "Geschlecht"},
        values={"sex": {"w": "female"}, "genes.TP53": {"mut": 1}},
        where={"Organ": "lung"},
    )
    assert (case.case_id, case.values) == ("A", {"sex": "female", "genes.TP53": 1})
    assert parse_values({"sex": "w"}, [], Reading(values={"sex": {"W": "F"}})) == {"sex": "female"}


def test_slides_are_found_behind_links_and_macos_accents(tmp_path):
    for name in ("disk/a.svs", "scans/x/e\u0301.svs", "scans/y/e\u0301.svs"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / "scans/link").symlink_to(tmp_path / "disk")
    cases = read(tmp_path, "case,slide\nA,a\nB,y/\u00e9.svs\n", folder=tmp_path / "scans")
    assert [(case.paths[0].parent.name, case.paths[0].exists()) for case in cases] == [
        ("link", True),
        ("y", True),
    ]


def test_a_tcga_slide_may_be_of_its_own_case_or_a_renamed_one(tmp_path):
    rows = "case,slide\ntcga-05-4244-01,TCGA-05-4244-01Z-00-DX1.svs\nP1,TCGA-05-4249.svs\n"
    assert [case.case_id for case in read(tmp_path, rows)] == ["TCGA-05-4244", "P1"]
    (unnamed,) = read(tmp_path, "case,slide,age\n,scans/TCGA-05-4244.svs,60\n")
    assert (unnamed.case_id, unnamed.values) == ("TCGA-05-4244", {"age": 60})


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (["case,image\nA,a.svs\n"], "no column of slide files"),
        (["slide,age\na.svs,60\n"], "no column for case_id"),
        (["case,slide\nTCGA-99-0001,TCGA-05-4244.svs\n"], "row 2: .*of case TCGA-05-4244, not"),
        (["case,slide\n"], "no case to predict"),
        (["case,slide,stage\nA,a.svs,T2N0\n"], "row 2, column stage"),
        (["case,slide,age\nA,a.svs,60\nA,b.svs,61\n"], "case A has '60'"),
        (["case,slide,TP53\nA,a.svs,yes\n"], "row 2, column TP53"),
        (["case,slide\n7,a.svs\n", "case,age\n007,60\n"], "looks like '007'"),
        (["case,slide\nab,a.svs\nAB,b.svs\n"], "looks like 'ab'"),
    ],
)
def test_a_faulty_table_stops_before_any_case(tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *tables)
