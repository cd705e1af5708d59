"""What a run says while it works, waits or loses its cluster."""

import io
import os
import re
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from distributed import LocalCluster

from lungtmb.errors import LungtmbError
from lungtmb.pipeline import cluster, parallel
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.pipeline.store import cached
from tests.dask_cluster import dask_cluster

needs_taskset = pytest.mark.skipif(not shutil.which("taskset"), reason="needs Linux's taskset")
ON_A_CLUSTER = """
import sys
from lungtmb.errors import LungtmbError
from lungtmb.pipeline.parallel import map_training
{code}
try:
    print(map_training(work, range(3), "Toy"))
except LungtmbError as error:
    sys.exit(str(error))
"""
TOY_STAGE = """
from lungtmb.pipeline.stage import run_stage
def {name}(stage):
    b"x" * {size}
run_stage({name})
"""


def one_core():
    return ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]


def test_a_log_gives_the_note_and_the_time_left_at_the_recent_pace(monkeypatch, capsys):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(parallel, "time", clock)
    for step in parallel.with_progress(range(200), 200, "Toy", note=lambda: f"loss {clock.step}"):
        clock.step = step
        clock.seconds += 60 * (step >= 100)  # the first half is in the store
    lines = capsys.readouterr().err.splitlines()
    assert lines[1] == "Toy: 102/200, loss 101, about 1 h 38 min left"
    assert lines[-2:] == ["Toy: 199/200, loss 198, about 1 min 0 s left", "Toy: 200/200, loss 199"]


def test_a_bar_shows_names_and_notes_as_they_are(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setattr(sys, "stderr", shown := io.StringIO())
    assert list(parallel.with_progress("ab", 2, "[red]", note=lambda: "[/loss]")) == ["a", "b"]
    assert re.search(r"\[red\].*━.*2/2, \[/loss\]", shown.getvalue())


@needs_taskset
def test_threads_follow_the_cores_that_the_job_may_use(run, tmp_path):
    program = "from lungtmb.pipeline.parallel import thread_count; print(thread_count())"
    assert run(tmp_path, *one_core(), sys.executable, "-c", program, LUNGTMB_THREADS="") == "1\n"


def test_an_entry_is_on_disk_before_it_takes_its_name(monkeypatch, tmp_path):
    flushed, fsync = set(), os.fsync

    def noting(descriptor):
        assert list(tmp_path.glob("kind/*.partial"))
        flushed.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def compute(folder):
        (folder / "inner").mkdir()
        (folder / "inner/tile").write_text("pixels")

    monkeypatch.setattr(os, "fsync", noting)
    entry = cached("kind", "key", compute, tmp_path)
    assert flushed == {(entry / name).stat().st_ino for name in ("", "inner", "inner/tile")}


@pytest.mark.slow
def test_waiting_for_another_run_says_so(tmp_path):
    (script := tmp_path / "work.py").write_text(
        "from lungtmb.pipeline.store import cached\n"
        "cached('kind', 0, lambda folder: input('computing\\n'))"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    first = subprocess.Popen([sys.executable, script], text=True, **pipes)
    assert first.stdout.readline() == "computing\n"
    second = subprocess.Popen([sys.executable, script], text=True, **pipes)
    (deadline := threading.Timer(60, second.kill)).start()
    said = second.stderr.readline()
    deadline.cancel()
    assert first.communicate("\n") == second.communicate() == ("", "")
    assert said.startswith("Waiting for another run") and second.returncode == 0


def on_cluster(folder, address, code):
    (folder / "toy.py").write_text(ON_A_CLUSTER.format(code=code))
    variables = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    variables |= {"LUNGTMB_SCHEDULER": address, "PYTHONPATH": str(CODE_ROOT)}
    command = [sys.executable, folder / "toy.py"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
@needs_taskset
def test_a_worker_with_one_core_gets_the_threads_that_a_training_step_needs(tmp_path):
    code = """
from lungtmb.learning.startup import start_tensorflow
start_tensorflow()
import os, tensorflow as tf
from lungtmb.learning.runtime import repeatable
def work(number):
    rows = lambda x: tf.map_fn(lambda row: row + 1, x)
    inner = tf.function(rows, autograph=False)
    step = repeatable(lambda x: tf.reduce_sum(inner(x)))
    threads = int(os.environ["TF_NUM_INTEROP_THREADS"])
    return int(step(tf.fill([2, 2], number))), threads > 1
"""
    with dask_cluster(tmp_path, CODE_ROOT, prefix=one_core()) as (address, _):
        assert on_cluster(tmp_path, address, code).stdout.endswith(
            "[(4, True), (8, True), (12, True)]\n"
        )


@pytest.mark.slow
def test_leave_to_train_on_the_cpu_reaches_a_worker(tmp_path, monkeypatch):
    code = "import os\ndef work(number): return os.environ.get('LUNGTMB_ALLOW_CPU')"
    monkeypatch.delenv("LUNGTMB_ALLOW_CPU", raising=False)
    with dask_cluster(tmp_path, CODE_ROOT) as (address, _):
        monkeypatch.setenv("LUNGTMB_ALLOW_CPU", "1")
        assert on_cluster(tmp_path, address, code).stdout.endswith("['1', '1', '1']\n")


@pytest.mark.slow
def test_the_dashboards_port_and_a_workers_are_refused(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 3)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **options) as local:
        dashboard = f"127.0.0.1:{local.scheduler.http_server.port}"
        for address in (f"tcp://{dashboard}", f"http://{dashboard}", local.workers[0].address):
            monkeypatch.setenv("LUNGTMB_SCHEDULER", address)
            with pytest.raises(LungtmbError, match="not the dashboard's"):
                parallel.map_training(abs, [-1], "Toy")


@pytest.mark.slow
def test_a_scheduler_that_dies_gives_one_message(tmp_path):
    with dask_cluster(tmp_path, CODE_ROOT) as (address, (scheduler, _)):
        code = f"import os\ndef work(number): os.kill({scheduler.pid}, 9)"
        done = on_cluster(tmp_path, address, code)
    assert done.returncode == 1
    assert re.fullmatch(r"The Dask scheduler at \S+ stopped answering\..*\n", done.stderr)


@pytest.mark.slow
def test_a_run_ends_with_its_timings_and_names_a_path_on_which_the_queue_hangs(tmp_path, run):
    study = tmp_path / "étude"
    (study / "stages").mkdir(parents=True)
    shutil.copy(CODE_ROOT / "stages/__init__.py", study / "stages")
    shutil.copy(CODE_ROOT / "Makefile", study)
    (study / "params.yaml").write_text("inputs: {source: own}")
    pipeline = "stages:\n"
    for name, size in {"large": 500_000_000, "small": 1}.items():
        (study / f"stages/{name}.py").write_text(TOY_STAGE.format(name=name, size=size))
        pipeline += f"  {name}: {{cmd: python -m stages.{name}, deps: [stages/{name}.py], "
        pipeline += f"params: [inputs.source], outs: [data/{name}]}}\n"
    (study / "dvc.yaml").write_text(pipeline)
    (study / ".dvc").mkdir()
    settings = (CODE_ROOT / ".dvc/config").read_text()
    (study / ".dvc/config").write_text(f"{settings}    no_scm = true\n")
    programs = f"BIN={os.path.dirname(sys.executable)}"  # noqa: PTH120

    for command in (["dvc", "repro"], ["make", "--assume-old=venv", "repro", programs]):
        shutil.rmtree(study / ".dvc/cache", ignore_errors=True)
        (study / "dvc.lock").unlink(missing_ok=True)
        output = run(study, *command, PYTHONPATH=str(CODE_ROOT))
        assert output.count("`dvc exp run --queue` hangs") == output.count("Peak memory") == 1
        timings = read_json(study / "local/timings.json")
        assert timings["small"]["peak_gb"] < 0.5 < timings["large"]["peak_gb"] < 1
        assert re.search(rf"\nlarge +\d+ s +{timings['large']['peak_gb']:.2f} GB\nsmall ", output)


def test_make_checks_the_gpu_first_when_asked_for_one(run):
    command = ["make", "--dry-run", "--no-print-directory", "--assume-old=venv", "repro"]
    assert run(CODE_ROOT, *command, "GPU=1").split("\n")[0].endswith("-m lungtmb.learning.device")
    assert "device" not in run(CODE_ROOT, *command)
