"""The package as users install it, and the studies that it makes and upgrades."""

import os
import shutil
import site
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from lungtmb.errors import LungtmbError
from lungtmb.pipeline.params import lookup, parse, read_yaml
from lungtmb.study import upgrade
from lungtmb.study.creation import create_study
from lungtmb.study.merging import merge
from lungtmb.study.parameters import Parameters
from lungtmb.study.profiles import set_params
from lungtmb.study.release import RECORD, pack, running_release

CHECKOUT = Path(__file__).parents[1]
FIRST_PARAMS = Path(__file__).with_name("params-0.3.0.yaml")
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


def commit(folder, *options, message="Work", name="user"):
    call(folder, "git", "add", "--all")
    identity = ("-c", f"user.name={name}", "-c", "user.email=", "-c", "commit.gpgsign=false")
    call(folder, "git", *identity, "commit", "--message", message, *options)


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


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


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
    assert not upgrade.upgrade_study(tmp_path / "second").changes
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


def test_the_default_inputs_are_the_first_releases(fresh):
    first, now = read_yaml(FIRST_PARAMS), read_yaml(fresh / "params.yaml")
    for section in ("inputs", "tables", "thresholds", "classes", "split"):
        for key, value in first[section].items():
            assert lookup(now, f"{section}.{key}") == value


def test_the_first_releases_parameters_are_still_valid():
    params = read_yaml(FIRST_PARAMS)
    parse(Parameters, params)
    stages = read_yaml(CHECKOUT / "dvc.yaml")["stages"].values()
    # DVC refuses a stage that lists a key which the file lacks.
    assert [key for stage in stages for key in stage["params"] if lookup(params, key) is None] == []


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
def old_study(tmp_path):
    """Laid out and committed as version 0.1.0 did."""
    study = tmp_path / "old"
    files = {f"stages/{name}.py": LINES for name in "abcde"}
    write(study, files | {"params.yaml": FIRST_PARAMS.read_bytes(), ".dvc/config": b""})
    call(study, "git", "init")
    commit(study, message="Start the study", name="lungtmb")
    return study


def test_a_first_release_study_gets_the_code_of_a_new_one(old_study, fresh):
    own = {"params.yaml": b"mine", ".dvc/config": REMOTE.encode(), "README.md": b"Our ward"}
    write(old_study, own)
    assert "from lungtmb 0.1.0" in lungtmb(old_study, "init", "--upgrade")
    assert contents(old_study) == contents(fresh) | own
    assert not upgrade.upgrade_study(old_study).changes


def test_edits_survive_repeated_upgrades_in_clones(old_study, upgrade_to, tmp_path):
    edit(old_study / "stages/a.py", "line 1", "committed")
    edit(old_study / "stages/c.py", "line 1", "still wanted")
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
    kept = {"c.py": LINES.replace(b"line 1", b"still wanted"), "mine.py": b"mine"}
    assert contents(study / "stages") == kept | {"a.py": merged, "b.py": second, "f.py": b"added"}
    assert done.notes.keys() == {"stages/a.py", "stages/c.py", "stages/d.py"}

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
    assert done.notes["stages/a.py"] == "moved to stages/a/z.py, with your edits"


def test_a_conflict_keeps_both_sides_and_must_be_resolved(study):
    name, new = "stages/check.py", (study / "stages/check.py").read_bytes()
    older = running_release() | {name: b"older = 1\n" + new}
    del older["Makefile"]
    write(study, {RECORD: pack(older), name: b"edited = 1\n" + new, "Makefile": b"mine:\n"})

    assert f"same lines of Makefile, {name}" in lungtmb(study, "init", "--upgrade", fails=True)

    conflict = (
        b"<<<<<<< yours\nedited = 1\n||||||| before\nolder = 1\n=======\n>>>>>>> new lungtmb\n"
    )
    assert (study / name).read_bytes() == conflict + new
    assert {"mine:", "repro: venv"} <= set((study / "Makefile").read_text().splitlines())
    with pytest.raises(LungtmbError, match=f"left conflicts in Makefile, {name}"):
        upgrade.upgrade_study(study)
    write(study, {name: b"edited = 1\n" + new, "Makefile": b"mine:\n"})
    assert not upgrade.upgrade_study(study).changes


def test_neighbouring_changes_to_a_stages_deps_are_no_conflict():
    def pipeline(modules):
        deps = "".join(f"      - lungtmb/{module}.py\n" for module in modules)
        return f"stages:\n  check:\n    deps:\n{deps}    outs: [data/check]\n".encode()

    assert merge("dvc.yaml", pipeline("abdf"), pipeline("adef"), pipeline("acef")) == pipeline(
        "abcf"
    )


def test_an_interrupted_upgrade_can_be_run_again(old_study, upgrade_to):
    edit(old_study / "stages/a.py", "line 1", "mine")
    new = LINES.replace(b"line 9", b"new")
    release = version("0.2", {"stages/a.py": new, "tools/new.py": new})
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
        ({"stages/a.py": b"edited in the first commit"}, "cannot be told from old code"),
    ],
)
def test_a_refused_upgrade_changes_nothing(old_study, files, message):
    write(old_study, files)
    commit(old_study, "--amend", message="Start the study")
    before = contents(old_study)
    with pytest.raises(LungtmbError, match=message):
        upgrade.upgrade_study(old_study)
    assert contents(old_study) == before
