"""Experiments that share a work store neither poison it nor give away each other's entries."""

import shutil
import subprocess
import sys
import time

import pytest

from lungtmb.pipeline.locations import WORK_VARIABLE, work_folder
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.pipeline.store import cached, list_entries, recording_uses, remove


def test_an_edit_during_a_run_files_no_old_result_under_the_new_code(tmp_path):
    shutil.copytree(CODE_ROOT / "lungtmb/pipeline", tmp_path / "lungtmb/pipeline")
    shutil.copy(CODE_ROOT / "lungtmb/errors.py", tmp_path / "lungtmb")
    (tmp_path / "lungtmb/__init__.py").touch()
    (tmp_path / "lungtmb/toy.py").write_text("def draw(to): (to / 'map').write_text('old')")
    program = """
from pathlib import Path
from lungtmb import toy
from lungtmb.pipeline.store import cached
source = Path(toy.__file__)
source.write_text(source.read_text().replace("old", "newer"))
print((cached("kind", "key", toy.draw) / "map").read_text(), end="")
"""
    command = [sys.executable, "-B", "-c", program]
    results = [subprocess.check_output(command, cwd=tmp_path, text=True) for _ in range(2)]
    assert results == ["old", "newer"]


@pytest.fixture
def use(tmp_path, monkeypatch):
    def use(key, study=".", folder=None):
        for name in (study, folder or study):
            (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.setenv("DVC_ROOT", str(tmp_path / study))
        monkeypatch.chdir(tmp_path / (folder or study))
        with recording_uses("tiles"):
            entry = cached("kind", key, lambda folder: None)
        time.sleep(0.02)  # the file system's clock ticks coarsely
        return entry

    return use


def after_pruning(entries):
    for entry in list_entries(work_folder()):
        assert entry.in_use or remove(entry)
    return [entry.exists() for entry in entries]


def test_pruning_after_experiments_in_copies_keeps_the_workspaces_entries(use):
    entries = [use("baseline"), use("first", folder="copy1"), use("second", folder="copy2")]
    assert after_pruning(entries) == [True, False, True]


def test_pruning_keeps_the_entries_of_another_study(use, tmp_path, monkeypatch):
    monkeypatch.setenv(WORK_VARIABLE, str(tmp_path / "shared"))
    entries = [use("theirs", "one"), use("outdated", "two"), use("ours", "two")]
    assert after_pruning(entries) == [True, False, True]


def test_pruning_spares_an_entry_that_a_run_asks_for_meanwhile(use):
    wanted, _ = use("wanted"), use("later")
    (unused,) = (entry for entry in list_entries(work_folder()) if not entry.in_use)
    use("wanted")
    assert not remove(unused) and wanted.exists()
