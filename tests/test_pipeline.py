import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from ruamel.yaml import YAML

from lungtmb.errors import InputError, LungtmbError
from lungtmb.pipeline import store
from lungtmb.pipeline.deps import code_deps, is_code
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.locations import work_folder
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.pipeline.params import lookup, read_yaml
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.pipeline.stage import NotRun, Stage
from lungtmb.pipeline.store import list_entries, remove
from lungtmb.pipeline.syntax import parse_module
from lungtmb.study.profiles import read_profile, set_params

STAGES = read_yaml(CODE_ROOT / "dvc.yaml")["stages"]


@pytest.mark.parametrize("name", STAGES)
def test_dvc_yaml_lists_the_code_of_each_stage(name):
    declared = [dep for dep in STAGES[name]["deps"] if is_code(dep)]
    assert declared == code_deps(name), "run `make deps`"


@pytest.mark.slow
def test_no_stage_loads_tensorflow_before_it_knows_that_it_will_run():
    imports = ", ".join(f"stages.{name}" for name in STAGES)
    program = f"import sys, {imports}; print({{'tensorflow', 'keras'}} & set(sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=CODE_ROOT, text=True)
    assert loaded.strip() == "set()"


def test_a_stage_with_nothing_to_do_loads_no_slow_library(tmp_path):
    for name in ("dvc.yaml", "params.yaml", "lungtmb", "stages"):
        (tmp_path / name).symlink_to(CODE_ROOT / name)
    command = [sys.executable, "-X", "importtime", "-m", "stages.search_weak"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "Not run: search.weak is empty.\n"
    loaded = {line.split()[-1] for line in done.stderr.splitlines()}
    assert loaded & {"numpy", "pydantic", "filelock", "ruamel.yaml"} == {"ruamel.yaml"}


def test_a_python_without_the_libraries_is_named():
    command = [sys.executable, "-S", "-m", "stages.check"]
    done = subprocess.run(command, cwd=CODE_ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"`python` is {sys.executable} here, which lacks")


def test_a_section_that_is_pasted_again_is_named_by_its_line(tmp_path):
    (file := tmp_path / "params.yaml").write_text("inputs: {a: 1}\nsplit: 2\ninputs: {b: 1}\n")
    with pytest.raises(InputError, match="line 3 repeats a key"):
        read_yaml(file)


def test_the_store_computes_once_for_each_key():
    calls = []

    def compute(folder):
        calls.append(folder)

    with ThreadPoolExecutor(4) as threads:
        (first,) = set(threads.map(lambda _: store.cached("kind", "a", compute), range(4)))
    assert len(calls) == 1
    assert store.cached("kind", "b", compute) != first
    assert len(calls) == 2


def test_interrupted_work_is_no_result_but_can_be_continued():
    def compute(folder):
        if not (folder / "half").exists():
            (folder / "half").touch()
            raise KeyboardInterrupt
        (folder / "whole").touch()

    with pytest.raises(KeyboardInterrupt):
        store.cached("kind", "a", compute)
    assert (store.cached("kind", "a", compute) / "whole").exists()


def test_one_bad_item_stops_no_other():
    done = []

    def work(number):
        if number % 2:
            raise InputError(f"{number} is odd")
        done.append(number)

    with pytest.raises(InputError, match=r"^1 is odd\n3 is odd$"):
        map_with_progress(work, range(5), "Numbers")
    assert sorted(done) == [0, 2, 4]


@pytest.fixture
def toy_stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    declared = {"deps": ["toy.py", "package"], "params": ["inputs.source", "size"]}
    declared |= {"outs": ["metrics/toy.json"], "metrics": ["toy.json"]}
    YAML().dump({"stages": {"toy": declared}}, tmp_path / "dvc.yaml")
    (tmp_path / "params.yaml").write_text("inputs: {source: own}\nsize: 1\n")
    (tmp_path / "package").mkdir()
    for module in ("toy.py", "package/part.py"):
        (tmp_path / module).touch()
    return Stage("toy")


def test_a_stage_without_data_leaves_its_reason_for_later_stages(toy_stage, tmp_path):
    def work(stage):
        raise NotRun("no slides")

    toy_stage.run(work)
    assert read_json(tmp_path / "toy.json") == {"source": "own", "not_run": "no slides"}
    with pytest.raises(NotRun, match="no slides"):
        toy_stage.output_of("toy")


@pytest.mark.parametrize("edited", ["toy.py", "package/part.py", "params.yaml"])
def test_an_edit_during_a_stage_fails_it(toy_stage, tmp_path, edited):
    with pytest.raises(LungtmbError, match="changed while `toy` ran"):
        toy_stage.run(lambda _: (tmp_path / edited).write_text("inputs: {source: own}\nsize: 2\n"))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train_weak.fit.learning_rte", 0.1, "train_weak.fit.learning_rte: unknown key"),
        ("statistics", {"seed": 0, "drawz": 9}, r"^[^\n]*drawz: unknown key; .* mean draws\?$"),
        ("splt", {}, "splt: unknown key"),
        ("train_histology.network.context_px", 512, "context_px: .*143, 239, 335, 431 or 527"),
        ("statistics.draws", 0, "statistics.draws: .*found 0"),
        ("tiles.size_px", True, "tiles.size_px"),
        ("split.held_out_sites", [5], "split.held_out_sites.0: .*put it in quotes"),
        ("classes.tumor", ["squamous"], "classes: tumor mentions squamous"),
        ("inputs.slides", "/scans", "inputs.slides: link it into local/inputs"),
        ("train_weak.network.pretrained", {"file": "/w.safetensors"}, "file: link it into local"),
        ("stage_two.models.high", ["clinical"], "the name high is taken"),
        ("search.weak", [{"fit.speed": 2}], "search.weak.0.fit.speed: unknown key"),
        ("search.histology", [{}, {"network.dropout": 2}], "search.histology.1.network.dropout"),
        ("stage_two.models.mine", ["clinic"], "stage_two.models.mine"),
    ],
)
def test_bad_parameters_are_refused_by_name(profile, key, value, message):
    with pytest.raises(InputError, match=message):
        profile("smoke", {key: value})


def test_profiles_set_the_same_keys_and_keep_comments_and_inputs(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_bytes((CODE_ROOT / "params.yaml").read_bytes())
    set_params(tmp_path, read_profile(CODE_ROOT, "demo") | {"inputs.slides": "mine"})
    before = path.read_text()
    for name in ("paper", "smoke", "demo"):
        changes = read_profile(CODE_ROOT, name)
        set_params(tmp_path, changes)
        assert changes.keys() == read_profile(CODE_ROOT, "demo").keys()
        assert {key: lookup(read_yaml(path), key) for key in changes} == changes
    assert path.read_text().split() == before.split()
    assert "slides: mine # a folder" in " ".join(before.split())


@pytest.mark.slow
def test_two_processes_share_the_store_and_compute_each_entry_once(tmp_path):
    program = """
import time
from lungtmb.pipeline.store import cached
for key in range(20):
    print(cached("kind", key, lambda folder: (time.sleep(0.02), print("computed"))).name)
"""
    (script := tmp_path / "share.py").write_text(program)
    runs = [
        subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    first, second = (run.communicate()[0].split() for run in runs)
    assert (first + second).count("computed") == 20
    assert set(first) - {"computed"} == set(second) - {"computed"}


def test_pruning_keeps_what_the_last_run_and_a_failed_one_used():
    def use(*keys, fails=False):
        with suppress(KeyboardInterrupt), store.recording_uses("toy"):
            entries = [store.cached("kind", key, lambda folder: None) for key in keys]
            if fails:
                raise KeyboardInterrupt
        time.sleep(0.02)  # the file system's clock ticks coarsely
        return entries

    old, kept = use("old", "kept")
    use("kept")
    (interrupted,) = use("interrupted", fails=True)
    for entry in list_entries(work_folder()):
        assert entry.in_use or remove(entry)
    assert [entry.exists() for entry in (old, kept, interrupted)] == [False, True, True]


def test_threads_may_parse_code_at_the_same_time():
    class Yielding:
        """Lets another thread in when it is collected, as in the middle of a parse."""

        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.sleep(0.001)

    def names(depth):
        if depth:
            return names(depth - 1)
        Yielding()
        return set(parse_module(source, bool).statements)

    source = (CODE_ROOT / "lungtmb/pipeline/code.py").read_bytes()
    with ThreadPoolExecutor(2) as threads:
        assert all("code_digest" in each for each in threads.map(names, [0, 7] * 20))
