"""The quick form of benchmarks/interruptions.py, and what a failed run leaves for Git."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from PIL import Image
from ruamel.yaml import YAML

from lungtmb.errors import InputError
from lungtmb.pipeline.checksums import confirm_unchanged, joined_md5, remembered_md5s
from lungtmb.pipeline.params import read_yaml
from lungtmb.pipeline.recovery import recover
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.slides.reading.reader import SlideFile
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tiles import tile_slide

REPRO = "python -m lungtmb.pipeline.recovery && dvc repro"


def stored_maps(study):
    return {path: path.stat().st_mtime_ns for path in study.glob("local/work/maps/*/counts.json")}


@pytest.mark.slow
def test_a_killed_run_and_failed_writes_lose_no_finished_slide(smoke, smoke_copy, run):
    study = smoke_copy
    shutil.rmtree(study / "local/work/maps")
    for record in study.glob(".dvc/cache/runs/*/*/*"):
        if "stages.map_slides" in record.read_text():
            record.unlink()
    recover(study)  # DVC fails on the emptied folder, which a kill can leave too
    lock = read_yaml(study / "dvc.lock")
    del lock["stages"]["map_slides"]
    YAML().dump(lock, study / "dvc.lock")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    repro = subprocess.Popen(
        ["dvc", "repro", "--single-item", "map_slides"],
        cwd=study,
        env=os.environ | {"PATH": path, "DVC_ROOT": str(study)},
        start_new_session=True,
    )
    while len(stored_maps(study)) < 20:
        assert repro.poll() is None
        time.sleep(0.01)
    os.killpg(repro.pid, signal.SIGKILL)
    repro.wait()
    finished = {path: at for path, at in stored_maps(study).items() if not path.parent.suffix}
    assert len(list(study.glob("local/work/maps/*.partial"))) <= 2

    # A limit on the size of files stands in for a full disk. Python would cut its bytecode short.
    run(study, "bash", "-c", f"ulimit -f 8; {REPRO}", fails=True, PYTHONDONTWRITEBYTECODE="1")
    (study / ".dvc/tmp/rwlock").write_text("")
    output = run(study, "sh", "-c", REPRO)

    assert "Running stage 'map_slides'" in output
    assert finished.items() < stored_maps(study).items()
    for file in smoke.glob("metrics/**/*.*"):
        assert (study / file.relative_to(smoke)).read_bytes() == file.read_bytes()


def test_ctrl_c_during_a_stages_imports_gives_one_message(tmp_path):
    stage = subprocess.Popen(
        [sys.executable, "-X", "importtime", "-m", "stages.validate"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(CODE_ROOT)},
        stderr=subprocess.PIPE,
        text=True,
    )
    next(line for line in stage.stderr if "numpy" in line)
    stage.send_signal(signal.SIGINT)
    said = [line for line in stage.stderr if line.strip() and not line.startswith("import time")]
    assert stage.wait() == 130
    assert said == ["Interrupted. The next run continues from the work that was finished.\n"]


@pytest.mark.slow
def test_recovery_removes_a_lock_that_is_cut_short_and_no_other(tmp_path):
    whole, lock = (CODE_ROOT / "dvc.lock").read_text(), tmp_path / "dvc.lock"
    conflict = whole.replace("stages:", "stages:\n<<<<<<< HEAD")
    for text, kept in [
        (whole, True),
        (conflict, True),
        ("", False),
        (whole[:50] + "\n  si", False),
    ]:
        lock.write_text(text)
        recover(tmp_path)
        assert lock.exists() == kept


@pytest.mark.slow
@pytest.mark.parametrize("number_reused", [False, True])
def test_a_running_study_keeps_its_lock_and_a_killed_one_resumes(tmp_path, run, number_reused):
    run(tmp_path, "dvc", "init", "--no-scm")
    stage = "test -e started && touch done || (touch started; sleep 600)"
    run(tmp_path, "dvc", "stage", "add", "--name", "wait", "--outs", "done", stage)
    dvc = [sys.executable, "-m", "dvc", "repro"]
    with subprocess.Popen(dvc, cwd=tmp_path, start_new_session=True) as first:
        try:
            while not (tmp_path / "started").exists():
                assert first.poll() is None
                time.sleep(0.01)
            assert "is busy" in run(tmp_path, "sh", "-c", REPRO, fails=True)
        finally:
            os.killpg(first.pid, signal.SIGKILL)  # its number stays until it is waited for
        if number_reused:
            lock = tmp_path / ".dvc/tmp/rwlock"
            lock.write_text(lock.read_text().replace(f'"pid": {first.pid}', '"pid": 1'))
        run(tmp_path, "sh", "-c", REPRO)
    assert (tmp_path / "done").exists()


@pytest.mark.slow
def test_git_gets_no_identifier_or_path_even_after_a_failed_stage(smoke_copy, run):
    study = smoke_copy
    slide = next(study.glob("data/synthesize/slides/*.svs"))
    run(study, "lungtmb", "cohort", "data/synthesize/clinical.csv", "-o", "cases.csv")
    run(study, "lungtmb", "inspect", slide, "-o", ".")
    slide.write_bytes(slide.read_bytes()[:500])
    for stage, fails in (("inventory", False), ("cohort", True)):
        output = run(study, "dvc", "repro", "--single-item", stage, fails=fails)
    assert slide.name in output

    run(study, "git", "add", "--all")
    assert "dvc.lock" in run(study, "git", "ls-files")
    assert "SYNTH" not in run(study, "git", "ls-files")
    leaks = f"SYNTH-E?[0-9]{{4}}|{study.parents[1]}|{sys.prefix}"
    assert run(study, "git", "grep", "--cached", "-E", leaks, fails=True) == ""


@pytest.mark.slow
def test_no_stage_and_no_tool_reaches_for_the_network(smoke):
    assert smoke.with_name("sitecustomize.py.log").read_text() == ""


def test_a_slide_swapped_during_a_run_is_not_stored_as_the_old_one(tmp_path, pink_noise):
    path, settings = tmp_path / "field.png", TileSettings(size_px=64, jpeg_quality=95)
    Image.fromarray(pink_noise(64, 64)).save(path)
    file = SlideFile(path, remembered_md5s([path])[path], 1.0)
    original = path.read_bytes()
    Image.fromarray(pink_noise(64, 128)).save(path)

    with pytest.raises(InputError, match="changed while the study ran"):
        tile_slide(file, settings)
    path.write_bytes(original)
    assert tile_slide(file, settings).width == 64


def test_a_change_to_any_file_of_a_slide_is_noticed(tmp_path):
    index, pixels = tmp_path / "slide.mrxs", tmp_path / "Data0000.dat"
    index.write_text("index")
    pixels.write_text("pixels")
    md5 = joined_md5(remembered_md5s([index, pixels]).values())
    confirm_unchanged(index, md5, [pixels])
    pixels.write_text("other pixels")
    with pytest.raises(InputError, match="changed while the study ran"):
        confirm_unchanged(index, md5, [pixels])
