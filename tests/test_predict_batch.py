"""What a batch's summary says while it runs, and beside another run."""

import csv
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.pipeline.files import read_json
from lungtmb.prediction import Predictor, predict_table
from lungtmb.prediction.output_folder import LOCK_FILE

pytestmark = pytest.mark.slow


@pytest.fixture
def predictor(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/synthetic_format_1.zip", tmp_path)
    return Predictor(tmp_path / "model")


@pytest.fixture
def batch(predictor, tmp_path):
    """Runs cases of bare glass, which need no network. `during` is called as each is computed."""
    for number, name in enumerate("ABC"):
        Image.new("RGB", (200 + number, 200), (243, 243, 243)).save(tmp_path / f"{name}.png")

    def run(ages=(60, 60, 60), during=lambda case_id: None):
        def watched(case, *arguments):
            during(case.case_id)
            Predictor._write(predictor, case, *arguments)

        rows = [f"{name},{name}.png,{age}" for name, age in zip("ABC", ages, strict=True)]
        (tmp_path / "cases.csv").write_text("\n".join(["case_id,slide,age", *rows]))
        predictor._write = watched
        return predict_table(predictor, tmp_path / "cases.csv", tmp_path / "out", mpp=1)

    return run


def pending(folder):
    with (folder / "out/predictions.csv").open(newline="") as file:
        statuses = {row["case_id"]: row["status"] for row in csv.DictReader(file)}
    listed = read_json(folder / "out/predictions.json")
    assert statuses == {each["case_id"]: each["status"] for each in listed}
    assert set(statuses.values()) <= {"pending", "no_score"}
    return "".join(name for name, status in statuses.items() if status == "pending")


def test_no_finished_case_is_pending_even_from_an_earlier_run(batch, tmp_path):
    seen = []

    def look(case_id):
        seen.append((case_id, pending(tmp_path)))

    batch(during=look)
    assert seen == [("A", "ABC"), ("B", "BC"), ("C", "C")]
    seen.clear()
    assert [result.case_id for result in batch((61, 60, 60), look)] == [*"ABC"]
    assert seen == [("A", "A")]
    assert not pending(tmp_path)


def test_the_summary_is_never_missing_while_it_is_replaced(batch, tmp_path, monkeypatch):
    batch()
    replace, present = Path.replace, []

    def watched(path, target):
        present.append(len([*tmp_path.glob("out/predictions.*")]))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", watched)
    batch((61, 61, 61))
    assert set(present) == {2}


def test_a_second_run_into_the_folder_is_refused_and_changes_nothing(batch, run, tmp_path):
    def second_run(case_id):
        if case_id == "B":
            options = ("--cases", "cases.csv", "--mpp", "1", "--model", "model", "-o", "out")
            output = run(tmp_path, "lungtmb", "predict", *options, fails=True)
            assert "out: another run is writing here" in output and "Case " not in output
            assert pending(tmp_path) == "BC"

    assert {result.status for result in batch(during=second_run)} == {"no_score"}


def test_a_case_whose_folder_another_run_holds_is_not_called_failed(batch, tmp_path):
    (folder := tmp_path / "out/cases/B").mkdir(parents=True)
    with FileLock(folder / LOCK_FILE), pytest.raises(InputError, match="cases/B: another run"):
        batch()
    assert pending(tmp_path) == "B"
    batch()
    assert not pending(tmp_path)
