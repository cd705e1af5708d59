"""Where the `lungtmb` command may be started, and whose code it then runs."""

import sys
from importlib import metadata
from pathlib import Path

import pytest

OWN_COMMAND_LINE = """
import os, sys
def main():  # which knows `profile` alone
    print(sys.argv[1:], os.getpid())
    sys.exit(3)
"""


@pytest.fixture
def lungtmb(run):
    program = "import os; print(os.getpid(), flush=True); from lungtmb.cli.app import main; main()"

    def lungtmb(folder, *arguments, fails=True):
        command = sys.executable, "-P", "-c", program, *arguments
        return run(folder, *command, fails=fails, PYTHONPATH=str(Path(__file__).parents[1]))

    return lungtmb


@pytest.fixture
def study(tmp_path):
    study = tmp_path / "my study"
    (study / "lungtmb/cli").mkdir(parents=True)
    for name in ("dvc.yaml", "lungtmb/__init__.py"):
        (study / name).touch()
    (study / "lungtmb/cli/app.py").write_text(OWN_COMMAND_LINE)
    return study


def test_outside_a_studys_top_folder_it_says_where_to_go(lungtmb, study):
    assert f"{study.parent} is not a study" in lungtmb(study.parent, "plan")
    assert f"top folder: cd '{study}'" in lungtmb(study / "lungtmb/cli", "store")
    assert "--json" in lungtmb(study.parent, "plan", "--help", fails=False)


def test_a_studys_own_code_takes_over_the_process(lungtmb, study):
    process, shown = lungtmb(study, "profile", "paper").splitlines()
    assert shown == f"['profile', 'paper'] {process}"


def test_a_study_too_old_for_a_command_is_told_to_upgrade(lungtmb, study):
    assert "no command `plan`. `lungtmb init --upgrade`" in lungtmb(study, "plan")


def test_the_store_of_a_study_that_has_not_run_is_empty(lungtmb, study, monkeypatch):
    monkeypatch.delenv("LUNGTMB_WORK", raising=False)
    assert "is empty until the first run" in lungtmb(study, "store", fails=False)


def test_it_tells_its_version(lungtmb, tmp_path):
    assert f"lungtmb {metadata.version('lungtmb')}" in lungtmb(tmp_path, "--version", fails=False)
