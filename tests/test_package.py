"""The package as users install it, and the studies that it makes and upgrades."""

import os
import re
import shutil
import site
import subprocess
import sys
import tarfile
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML

from lungtmb.cli.encode import WEIGHTS_SUFFIXES
from lungtmb.errors import LungtmbError
from lungtmb.pipeline.params import flattened, lookup, parse, read_yaml
from lungtmb.prediction.case import TABLE_SUFFIXES
from lungtmb.slides.annotations.names import ARCHIVE_SUFFIXES, OUTLINE_SUFFIXES
from lungtmb.slides.embeddings.encoder import EMBEDDING_SUFFIXES
from lungtmb.slides.formats import SLIDE_SUFFIXES
from lungtmb.study import upgrade
from lungtmb.study.creation import create_study
from lungtmb.study.new_parameters import with_new_keys
from lungtmb.study.parameters import Parameters
from lungtmb.study.profiles import set_params
from lungtmb.study.release import RECORD, pack, running_release
from tests.studies import commit, edit

CHECKOUT = Path(__file__).parents[1]
FIRST_PARAMS = Path(__file__).with_name("params-0.3.0.yaml")
RELEASE_0_3_0 = "fb60b9a5a921f9ccb489b24ae0ad8b8ad7632734"
UV = Path(sys.executable).with_name("uv")
COMMAND = (sys.executable, "-c", "from lungtmb.cli.app import main; main()")
OWN_DATA = {
    "inputs.source": "ward",
    "inputs.tables": ["ward.xlsx"],
    "inputs.features": {"genes": {"file": "genes.csv", "columns": ["TP53"]}},
    "stage_two.models.with_genes": ["genes", "clinical"],
    "tables.unit": "per_megabase",
    "thresholds.primary": 10,
    "thresholds.secondary": 6,
}
REMOTE = "['remote \"ward\"']\n    url = /mnt/ward\n"


def call(folder, *command, fails=False, **variables):
    """Unlike the `run` fixture, this leaves PATH to the test and hides the checkout."""
    inherited = {k: v for k, v in os.environ.items() if k not in {"PYTHONPATH", "DVC_ROOT"}}
    done = subprocess.run(
        command, cwd=folder, env=inherited | variables, text=True, capture_output=True
    )
    output = done.stdout + done.stderr
    assert bool(done.returncode) == fails, output
    assert "Traceback" not in output
    return output


def lungtmb(folder, *arguments, code=CHECKOUT, **options):
    return call(folder, *COMMAND, *arguments, PYTHONPATH=str(code), PYTHONSAFEPATH="1", **options)


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and not {".git", "__pycache__"} & set(path.parts)
    }


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    study = tmp_path_factory.mktemp("fresh")
    create_study(study, "demo")
    return study


@pytest.fixture
def study(fresh, tmp_path):
    return shutil.copytree(fresh, tmp_path / "study")


# Installing


@pytest.fixture(scope="module")
def used_checkout(tmp_path_factory):
    """A copy of the checkout that somebody has run on their own data."""
    folder = tmp_path_factory.mktemp("checkout")
    names = call(CHECKOUT, "git", "ls-files", "--cached", "--others", "--exclude-standard")
    paths = {name: CHECKOUT / name for name in names.splitlines()}
    write(folder, {name: path.read_bytes() for name, path in paths.items() if path.is_file()})
    set_params(folder, OWN_DATA)
    private = [".dvc/config", ".dvc/config.local", ".dvc/cache/00", "data/cohort/a", "local/a"]
    private += ["stages/ward.csv", "lungtmb/ward.csv"]
    write(folder, dict.fromkeys(private, REMOTE.encode()))
    call(folder, "git", "init")
    commit(folder)
    return folder


def install(folder, *requirement):
    """The programs of a new environment that borrows our libraries, but not our lungtmb."""
    call(folder, UV, "venv", "--python", sys.executable, "env")
    call(folder, UV, "pip", "install", "--python", "env", "--no-deps", *requirement)
    [packages] = folder.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    dvc = folder / "env/bin/dvc"
    dvc.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m dvc "$@"\n')
    dvc.chmod(0o755)
    return folder / "env/bin"


def assert_same_study(study, fresh):
    made, expected = contents(study), contents(fresh)
    assert read_yaml(study / "params.yaml") == read_yaml(fresh / "params.yaml")
    del made["params.yaml"], expected["params.yaml"]
    assert made.keys() == expected.keys()
    assert [name for name in made if made[name] != expected[name]] == []


@pytest.mark.slow
def test_a_wheel_makes_a_study_that_runs_as_the_message_says(used_checkout, fresh, tmp_path):
    call(used_checkout, UV, "build", "--out-dir", tmp_path)  # the wheel is built from the sdist
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        assert not [file.name for file in sdist if b"/mnt/ward" in sdist.extractfile(file).read()]
    programs = install(tmp_path, *tmp_path.glob("*.whl"))
    installed = {path.name for path in tmp_path.glob("env/lib/*/site-packages/*/")}
    assert {name.partition("-")[0] for name in installed} - {"__pycache__"} == {"lungtmb"}

    message = call(tmp_path, programs / "lungtmb", "init", "a $tudy")

    assert_same_study(tmp_path / "a $tudy", fresh)
    commands = message.partition("To run it:")[2].replace("dvc repro", "dvc repro check")
    assert "Running stage 'check'" in call(tmp_path, "sh", "-ec", commands)
    assert (tmp_path / "a $tudy/data/check/status.json").exists()


@pytest.mark.slow
def test_a_git_url_makes_the_same_study(used_checkout, fresh, tmp_path):
    programs = install(tmp_path, f"git+{used_checkout.as_uri()}")
    activated = f"{programs}{os.pathsep}{os.environ['PATH']}"
    assert "PATH" not in call(tmp_path, "lungtmb", "init", "study", PATH=activated)
    assert_same_study(tmp_path / "study", fresh)


@pytest.mark.slow
def test_a_study_installs_itself_and_hands_on_its_edits_as_edits(study, tmp_path):
    shutil.rmtree(study / ".github", ignore_errors=True)
    edit(study / "stages/check.py", "import", "import  ")
    write(study, {"stages/ward.csv": b"a patient", "lungtmb/ward.xlsx": b"a patient"})
    programs = install(tmp_path, "--editable", study)

    call(tmp_path, programs / "lungtmb", "init", "second")

    assert "import  " in (tmp_path / "second/stages/check.py").read_text()
    assert not list(tmp_path.glob("second/*/ward.*"))
    assert not upgrade.upgrade_study(tmp_path / "second").changed
    assert "nothing newer" in call(study, programs / "lungtmb", "init", "--upgrade", fails=True)


def test_help_loads_no_heavy_library(tmp_path):
    report = lungtmb(tmp_path, "--help", PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert {"lungtmb", "typer"} <= loaded
    heavy = {"PIL", "cv2", "dvc", "keras", "numpy", "pandas", "requests", "scipy", "tensorflow"}
    assert not loaded & heavy


# Making a study


def test_a_study_is_committed_with_the_workflows_but_not_the_tests(fresh):
    workflows = {f".github/{name}" for name in contents(CHECKOUT / ".github")}
    tracked = set(call(fresh, "git", "ls-files").splitlines())
    assert tracked == contents(fresh).keys()
    assert workflows - tracked == {".github/workflows/test.yml"}
    assert {"Makefile", "LICENSE", "README.md", "pyproject.toml", "requirements.lock"} <= tracked
    assert not [name for name in tracked if name.startswith(("tests", ".ci", "metrics"))]


def test_git_ignores_a_patients_file_that_is_dropped_anywhere_in_a_study(fresh):
    outlines = [*OUTLINE_SUFFIXES, *ARCHIVE_SUFFIXES, ".qpdata"]
    others = [*TABLE_SUFFIXES, ".maf", *EMBEDDING_SUFFIXES, *WEIGHTS_SUFFIXES]
    names = [f"S1{suffix}" for suffix in [*SLIDE_SUFFIXES, *outlines, *others]]
    names += [*map(str.upper, names), "S1/Data0000.dat", "S1/Slidedat.ini"]
    paths = [f"{folder}{name}" for folder in ("", "stray/") for name in names]
    assert call(fresh, "git", "check-ignore", *paths).splitlines() == paths


def test_the_default_inputs_are_the_first_releases(fresh):
    first, now = read_yaml(FIRST_PARAMS), read_yaml(fresh / "params.yaml")
    for section in ("inputs", "tables", "thresholds", "classes", "split"):
        for key, value in first[section].items():
            assert lookup(now, f"{section}.{key}") == value


@pytest.mark.parametrize("target", ["new/study", "empty"])
@pytest.mark.parametrize(
    ("profile", "message"), [("smoke", "needs Git"), ("huge", "no profile 'huge'")]
)
def test_a_failed_init_leaves_nothing(tmp_path, monkeypatch, target, profile, message):
    (tmp_path / "empty").mkdir()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(LungtmbError, match=message):
        create_study(tmp_path / target, profile)
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]


@pytest.mark.slow
def test_a_profile_is_checked_by_the_studys_own_code(study):
    edit(study / "lungtmb/study/parameters.py", "    inputs:", "    ward: str\n    inputs:")
    edit(study / "params.yaml", "\ninputs:", "\nward: north\ninputs:")
    edit(study / "params.yaml", "draws: 1000", "draws: 77")
    _, *replaced = lungtmb(study, "profile", "smoke").splitlines()
    assert replaced == ["It replaced your own statistics.draws: 77"]
    smoke = read_yaml(study / "profiles/smoke.yaml")
    assert read_yaml(study / "params.yaml")["statistics"]["draws"] == smoke["statistics.draws"]
    assert "no profile 'huge'" in lungtmb(study, "profile", "huge", fails=True)


# Upgrading

LINES = b"".join(b"line %d\n" % number for number in range(1, 10))


def version(number, files):
    return files | {"pyproject.toml": f'[project]\nversion = "{number}"\n'.encode()}


@pytest.fixture
def upgrade_to(monkeypatch):
    def apply(study, release):
        monkeypatch.setattr(upgrade, "running_release", lambda: release)
        return upgrade.upgrade_study(study)

    return apply


@pytest.fixture
def old_study(fresh, tmp_path):
    """A study of five files, whose parameters are up to date."""
    study = tmp_path / "old"
    files = version("0.3", {f"stages/{name}.py": LINES for name in "abcde"})
    write(study, files | {RECORD: pack(files), "params.yaml": (fresh / "params.yaml").read_bytes()})
    call(study, "git", "init")
    commit(study)
    return study


def test_edits_survive_repeated_upgrades_in_clones(old_study, upgrade_to, tmp_path):
    edit(old_study / "stages/a.py", "line 1", "committed")
    (old_study / "stages/d.py").unlink()
    commit(old_study)
    call(tmp_path, "git", "clone", "old", "clone")
    study = tmp_path / "clone"
    edit(study / "stages/a.py", "line 3", "uncommitted")
    write(study, {"stages/mine.py": b"mine"})
    second = LINES.replace(b"line 9", b"second")
    files = {f"stages/{name}.py": second for name in "abd"} | {"stages/f.py": b"added"}

    done = upgrade_to(study, version("0.9", files))

    merged = second.replace(b"line 1", b"committed").replace(b"line 3", b"uncommitted")
    kept = {"mine.py": b"mine"}
    assert contents(study / "stages") == kept | {"a.py": merged, "b.py": second, "f.py": b"added"}
    assert done.notes == [
        "stages/a.py: merged with your edits",
        "stages/d.py: changed in the new version, but you deleted it; still deleted",
    ]
    assert not done.tasks

    commit(study)
    call(tmp_path, "git", "clone", "--depth", "1", study.as_uri(), "shallow")
    upgrade_to(tmp_path / "shallow", version("0.10", {"stages/a.py": LINES}))
    assert contents(tmp_path / "shallow/stages") == kept | {
        "a.py": merged.replace(b"second", b"line 9")
    }


@pytest.mark.parametrize("last_line", [b"line 9", b"changed"])
def test_edits_follow_a_file_that_has_moved(old_study, upgrade_to, last_line):
    edit(old_study / "stages/a.py", "line 1", "mine")
    moved = LINES.replace(b"line 9", last_line)

    done = upgrade_to(old_study, version("0.9", {"stages/a/z.py": moved, "stages/f.py": b"added"}))

    edited = moved.replace(b"line 1", b"mine")
    assert contents(old_study / "stages") == {"a/z.py": edited, "f.py": b"added"}
    assert done.notes == ["stages/a.py: moved to stages/a/z.py, with your edits"]


@pytest.mark.parametrize("stays", [False, True])
def test_an_edit_to_code_that_joined_another_file_is_reported_with_that_file(
    old_study, upgrade_to, stays
):
    code = b"def area(side):\n    return side * side\n"
    old = version("0.3", {"stages/a.py": LINES + code, "stages/b.py": LINES})
    edited = old["stages/a.py"].replace(b"side * side", b"side ** 2")
    write(old_study, {RECORD: pack(old), "stages/a.py": edited})
    new = version("0.9", {"stages/b.py": code + LINES} | ({"stages/a.py": LINES} if stays else {}))

    [task] = upgrade_to(old_study, new).tasks

    assert task.startswith("stages/a.py: ") and " stages/b.py" in task
    assert b"side ** 2" in (old_study / "stages/a.py").read_bytes()
    with pytest.raises(LungtmbError, match=r"not finished.\nstages/a\.py"):
        upgrade_to(old_study, new)


def test_a_conflict_keeps_both_sides_and_must_be_resolved(study):
    name, new = "stages/check.py", (study / "stages/check.py").read_bytes()
    older = running_release() | {name: b"older = 1\n" + new, "README.md": b"older"}
    del older["Makefile"]
    own = {name: b"edited = 1\n" + new, "Makefile": b"mine:\n", "README.md": b"Our ward"}
    write(study, own | {RECORD: pack(older)})

    printed = lungtmb(study, "init", "--upgrade", fails=True)

    assert re.findall(r"- (.*): You and the new", printed) == ["Makefile", name]
    conflict = rb"<{7} yours\nedited = 1\n\|{7} .*\nolder = 1\n={7}\n>{7} new-lungtmb\n"
    assert re.fullmatch(conflict + re.escape(new), (study / name).read_bytes())
    assert {"mine:", "repro: venv"} <= set((study / "Makefile").read_text().splitlines())
    assert (study / "README.md").read_text() == "Our ward"
    with pytest.raises(LungtmbError, match=f"not finished.\nMakefile: .*\n{name}: "):
        upgrade.upgrade_study(study)
    write(study, own)
    assert "No code needed changing" in lungtmb(study, "init", "--upgrade")


def test_the_users_git_settings_do_not_reach_the_merge(old_study, upgrade_to, monkeypatch):
    home = old_study.with_name("home")
    settings = b"[core]\nautocrlf = true\n[merge]\nverifySignatures = true\n"
    write(home, {".gitconfig": settings, ".config/git/attributes": b"* merge=union\n"})
    monkeypatch.setenv("HOME", str(home))
    edit(old_study / "stages/a.py", "line 1", "mine")
    new = LINES.replace(b"line 1", b"new")

    done = upgrade_to(old_study, version("0.9", {"stages/a.py": new, "stages/b.py": new}))

    assert [task.partition(":")[0] for task in done.tasks] == ["stages/a.py"]
    assert (old_study / "stages/b.py").read_bytes() == new


def test_an_interrupted_upgrade_can_be_run_again(old_study, upgrade_to):
    edit(old_study / "stages/a.py", "line 1", "mine")
    new = LINES.replace(b"line 9", b"new")
    release = version("0.9", {"stages/a.py": new, "tools/new.py": new})
    write(old_study, {"tools": b"a file where a folder must go"})
    with pytest.raises(LungtmbError, match="tools"):
        upgrade_to(old_study, release)
    (old_study / "tools").unlink()
    upgrade_to(old_study, release)
    assert contents(old_study / "stages") == {"a.py": new.replace(b"line 1", b"mine")}
    assert (old_study / "tools/new.py").read_bytes() == new


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({RECORD: pack(version("99", {}))}, "has lungtmb 99, and this command is the older"),
        ({RECORD: b"cut short"}, "is damaged"),
        ({RECORD: pack({"../outside": b""})}, "is damaged"),
        ({RECORD: None}, "cannot be told from old code"),
        ({"params.yaml": b"inputs: ["}, "params.yaml cannot be read"),
    ],
)
def test_a_refused_upgrade_changes_nothing(old_study, files, message):
    for name, content in files.items():
        (old_study / name).write_bytes(content) if content else (old_study / name).unlink()
    before = contents(old_study)
    with pytest.raises(LungtmbError, match=message):
        upgrade.upgrade_study(old_study)
    assert contents(old_study) == before


# New parameters

RELEASED_PARAMS = (CHECKOUT / "params.yaml").read_text()
load = YAML(typ="safe").load


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_new_keys_leave_every_line_and_every_meaning_as_it_was(newline):
    own = FIRST_PARAMS.read_text().replace("seed: 2 #", "seed:  7 # ours, not")
    own = own.replace("    hybrid: [ws_s1, patterns, clinical]\n", "").replace("\n", newline)

    text, keys = with_new_keys(own, RELEASED_PARAMS)

    assert {"added_models", "tables.where", "stage_two.nested.cases"} <= set(keys)
    lines = iter(text.splitlines(keepends=True))
    assert all(line in lines for line in own.splitlines(keepends=True))
    assert text.count("\n") == text.count(newline)
    assert set(text.splitlines()) - set(own.splitlines()) <= set(RELEASED_PARAMS.splitlines())
    assert parse(Parameters, load(text)) == parse(Parameters, load(own))
    lacking = flattened(load(RELEASED_PARAMS)).keys() - flattened(load(text)).keys()
    assert lacking == {"stage_two.models.hybrid"}
    # DVC refuses a stage that lists a key which the file lacks.
    stages = read_yaml(CHECKOUT / "dvc.yaml")["stages"].values()
    assert all(lookup(load(text), key) is not None for stage in stages for key in stage["params"])
    assert with_new_keys(text, RELEASED_PARAMS) == (text, [])


@pytest.mark.parametrize("in_flow_style", [False, True])
@pytest.mark.parametrize("key", ["stage_two.nested", "stage_two.nested.folds", "tables.where"])
def test_a_new_key_means_what_its_absence_did_whatever_the_release_sets(key, in_flow_style):
    released = RELEASED_PARAMS.replace("    folds: 5", "    folds: 9")
    released = released.replace("where: {}", "where: {Ward: North}")
    own, (section, _, name) = load(RELEASED_PARAMS), key.rpartition(".")
    del lookup(own, section)[name]
    yaml = YAML(typ="safe")
    yaml.default_flow_style = in_flow_style
    yaml.dump(own, text := StringIO())

    upgraded, keys = with_new_keys(text.getvalue(), released)

    assert keys == [key]
    assert parse(Parameters, load(upgraded)) == parse(Parameters, own)


# Upgrading a study that release 0.3.0 made

OWN_STAGE = b'''"""Counts the cases."""

from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import Stage, run_stage


def count(stage: Stage) -> None:
    cases = read_frame(stage.output_of("split") / "cases.csv")
    (stage.folder / "count.txt").write_text(str(len(cases)))


if __name__ == "__main__":
    run_stage(count)
'''
OWN_ENTRY = """  # For the ward
  count:
    cmd: python -m stages.count
    deps:
      - data/split
    params: [inputs.source]
    outs: [data/count]

"""


@pytest.fixture(scope="module")
def made_by_0_3_0(tmp_path_factory):
    if subprocess.run(["git", "cat-file", "-e", RELEASE_0_3_0], cwd=CHECKOUT).returncode:
        pytest.skip("this clone lacks release 0.3.0: run `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("released")
    call(CHECKOUT, "git", "archive", "--output", folder / "code.zip", RELEASE_0_3_0)
    shutil.unpack_archive(folder / "code.zip", folder / "code")
    lungtmb(folder, "init", "study", "--profile", "smoke", code=folder / "code")
    return folder / "study"


@pytest.fixture
def released_study(made_by_0_3_0, tmp_path):
    return shutil.copytree(made_by_0_3_0, tmp_path / "released")


@pytest.mark.slow
def test_an_unedited_0_3_0_study_gets_the_code_of_a_new_one(released_study, fresh):
    write(released_study, {".dvc/config": REMOTE.encode()})
    assert "from lungtmb 0.3.0" in lungtmb(released_study, "init", "--upgrade")
    upgraded = contents(released_study)
    own = {".dvc/config": REMOTE.encode(), "params.yaml": upgraded["params.yaml"]}
    assert upgraded == contents(fresh) | own
    assert not (released_study / "lungtmb/weak").exists()


@pytest.mark.slow
def test_a_0_3_0_study_keeps_its_edits_its_own_stage_and_its_split(released_study, run):
    study = released_study
    edit(study / "params.yaml", "seed: 2 #", "seed: 11 # ours, not")
    edit(study / "params.yaml", "slide_um: 448", "slide_um: 256")
    write(study, {"stages/count.py": OWN_STAGE})
    edit(study / "dvc.yaml", "  features:\n", OWN_ENTRY + "  features:\n")  # where new stages go
    edit(
        study / "dvc.yaml",
        "      - data/score_weak\n",
        "      - data/score_weak\n      - data/count\n",
    )
    run(study, "python", "-m", "lungtmb.pipeline.deps")
    commit(study)
    # Uncommitted edits: one to a file that stays, which moves cases, and one to a file that moves.
    edit(study / "lungtmb/cohort/splits.py", ") < share\n", ") < share + (cases.age > 75)\n")
    edit(study / "lungtmb/histology/network.py", "MIN_FILTERS = 8", "MIN_FILTERS = 12")
    run(study, "dvc", "repro", "count")
    before = pd.read_csv(study / "data/split/cases.csv")
    head = call(study, "git", "rev-parse", "HEAD")

    lungtmb(study, "init", "--upgrade")

    assert call(study, "git", "rev-parse", "HEAD") == head
    assert call(study, "git", "diff", "--cached") == ""
    assert "MIN_FILTERS = 12" in (study / "lungtmb/models/histology/network.py").read_text()
    assert "seed: 11 # ours" in (study / "params.yaml").read_text()
    assert "  # For the ward\n  count:" in (study / "dvc.yaml").read_text()
    stages, released = (read_yaml(each / "dvc.yaml")["stages"] for each in (study, CHECKOUT))
    assert stages.pop("count")["deps"][:2] == ["data/split", "stages/count.py"]
    stages["features"]["deps"].remove("data/count")
    assert stages == released

    assert "Running stage 'split'" in run(study, "dvc", "repro", "count")
    after = pd.read_csv(study / "data/split/cases.csv")
    assert set(after.held_out[after.age <= 75]) == {False, True}
    assert set(after.held_out[after.age > 75]) == {True}
    # WS-S1's folds within the development cases are dealt anew, by site.
    kept = before.columns.drop("weak_fold")
    pd.testing.assert_frame_equal(after[kept], before[kept])
    assert (study / "data/count/count.txt").read_text() == str(len(before))


@pytest.mark.slow
def test_a_0_3_0_study_is_told_where_the_code_that_it_edits_and_imports_has_gone(released_study):
    study, gone = released_study, "lungtmb/tmb/design.py"
    old, new = "over / (over + within)", "(over + 1) / (over + within + 2)"
    edit(study / gone, old, new)
    edited = (study / gone).read_text()
    mine = b"from lungtmb.histology.settings import HistologySettings\n\nHistologySettings()\n"
    write(study, {"stages/mine.py": mine})
    edit(study / "dvc.yaml", "  features:\n", OWN_ENTRY.replace("count", "mine") + "  features:\n")

    printed = lungtmb(study, "init", "--upgrade", fails=True)

    [home] = re.findall(rf"{gone}: Your edit has no effect.* is now in (\S+)\. ", printed)
    assert old in (study / home).read_text()
    assert (study / gone).read_text() == edited
    diff = study / f"{gone}.unmerged.diff"
    assert re.search(rf"^\+.*{re.escape(new)}", diff.read_text(), re.MULTILINE)
    assert re.search("mine.py: .*HistologySettings.*lungtmb/models/histology/settings.py", printed)

    edit(study / home, old, new)
    edit(study / "stages/mine.py", "lungtmb.histology", "lungtmb.models.histology")
    diff.unlink()
    (study / gone).unlink()
    lungtmb(study, "init", "--upgrade")
    deps = read_yaml(study / "dvc.yaml")["stages"]["mine"]["deps"]
    assert "lungtmb/models/histology" in deps
