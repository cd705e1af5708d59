"""After `git checkout`, `data/` is still the other branch's. Git and DVC are the real ones."""

import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from dvc.repo import Repo
from ruamel.yaml import YAML

from lungtmb.cli.compare import stale
from lungtmb.errors import InputError, LungtmbError
from lungtmb.pipeline.files import file_sha256, read_json, write_json
from lungtmb.prediction import Predictor
from tests.studies import commit, git

pytestmark = pytest.mark.slow

STAGES = {
    "model": {"cmd": "true", "outs": ["data/model"]},
    "report": {"cmd": "true", "deps": ["data/model"], "outs": ["data/report"]},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The branch `empty` has no results. `first` and `second` have models with other cards."""
    study = tmp_path_factory.mktemp("left_over")
    git(study, "init", "--quiet")
    Repo.init(str(study)).close()
    shutil.copy(Path(__file__).parents[1] / ".dvc/config", study / ".dvc/config")
    (study / ".gitignore").write_text("/data\n")
    YAML().dump({"stages": STAGES}, study / "dvc.yaml")
    commit(study, "empty")
    shutil.unpack_archive(Path(__file__).parent / "fixtures/synthetic_format_1.zip", study / "data")
    write_json(study / "data/model/status.json", {})
    for branch in ("first", "second"):
        (card := study / "data/model/MODEL_CARD.md").write_text(branch)
        checksums = card.with_name("checksums.json")
        write_json(checksums, read_json(checksums) | {card.name: file_sha256(card)})
        write_json(study / "data/report/status.json", branch)
        with chdir(study), Repo() as repo:
            repo.commit(None, force=True)
        commit(study, branch)
    return study


@pytest.fixture
def study(original, tmp_path, monkeypatch):
    monkeypatch.delenv("DVC_ROOT")
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "study"))
    return tmp_path / "study"


def test_stale_names_the_other_branchs_outputs_until_they_are_checked_out(study, run, capsys):
    stale()
    run(study, "git", "checkout", "first")
    with pytest.raises(LungtmbError, match=r"(?s)data/model is not.*data/report is.*dvc checkout"):
        stale()
    with Repo() as repo:
        repo.checkout()
    stale()
    Predictor("data/model")
    shutil.rmtree("data")  # what was never pulled misleads nobody
    stale()
    assert capsys.readouterr().out == "Nothing is stale.\n" * 3


@pytest.mark.parametrize("branch", ["first", "empty"])
def test_the_other_branchs_model_is_refused_by_any_path_but_not_as_a_copy(study, run, branch):
    (link := study.with_name("link")).symlink_to(study / "data/model")
    Predictor(link)
    run(study, "git", "checkout", branch)
    with pytest.raises(LungtmbError, match="data/model is not"):
        stale()
    (study / "data").rename(disk := study.with_name("disk"))
    (study / "data").symlink_to(disk)
    with pytest.raises(InputError, match=r"dvc\.lock.*dvc checkout"):
        Predictor("data/model")
    (study / "data").unlink()
    disk.rename(study / "data")
    for path in (link, study / "data/model", "data/model/histology/.."):
        with pytest.raises(InputError, match=r"dvc\.lock.*dvc checkout"):
            Predictor(path)
    Predictor(shutil.copytree(link, study.with_name("shared") / "data/model"))


def test_a_model_that_only_the_other_branchs_code_has_is_called_left_over(study):
    description = read_json(file := study / "data/model/model.json")
    write_json(file, description | {"networks": [*description["networks"], "added"]})
    checksums = file.with_name("checksums.json")
    write_json(checksums, read_json(checksums) | {file.name: file_sha256(file)})
    with pytest.raises(InputError, match=r"dvc\.lock.*dvc checkout"):
        Predictor("data/model")
    with pytest.raises(InputError, match="added, which this lungtmb lacks"):
        Predictor(shutil.copytree("data/model", study.with_name("copy")))


def test_a_file_managers_files_and_windows_line_ends_change_nothing(study):
    (study / "data/model/.DS_Store").touch()
    (study / "dvc.lock").write_bytes((study / "dvc.lock").read_bytes().replace(b"\n", b"\r\n"))
    assert Predictor("data/model").model.description.synthetic


def test_the_command_stops_before_it_writes_or_loads_dvc_or_tensorflow(study, run):
    run(study, "git", "checkout", "first")
    script = """
import atexit, sys
from lungtmb.cli.app import main
atexit.register(lambda: print({"dvc", "tensorflow"} & set(sys.modules)))
main()
"""
    options = ("predict", "data/slide.svs", "--model", "data/model", "-o", "out")
    output = run(study, sys.executable, "-c", script, *options, fails=True)
    assert "data/model: this is not the model" in output and output.endswith("set()\n")
    assert not (study / "out").exists()
