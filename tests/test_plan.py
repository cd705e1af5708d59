"""`lungtmb plan`, held against what the stages then really do. No test judges a time."""

import json
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from benchmarks.bags import write_bag
from lungtmb.pipeline.deferring import NotStoredError, deferring
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.store import cached, list_entries, recording_uses
from lungtmb.pipeline.timings import read_timings, record_timing
from lungtmb.planning import plan as planning
from lungtmb.planning import slides
from lungtmb.planning.estimates import share_to_do
from lungtmb.planning.result import Plan, StagePlan
from lungtmb.study.profiles import set_params
from tests.studies import NO_SLIDES, stages_of

TABLES_ONLY = NO_SLIDES | {"inputs.source": "ward"}


def write_table(study, cases=60):
    rng = np.random.default_rng(0)
    table = {
        "case_id": [f"c{number}" for number in range(cases)],
        "mutation_count": np.resize([100, 500], cases),
        "age": rng.integers(40, 85, cases),
        "sex": rng.choice(["F", "M"], cases),
        "stage": rng.integers(1, 5, cases),
        "smoking": "current",
    }
    pd.DataFrame(table).to_csv(study / "local/inputs/clinical.csv", index=False)


def tracked(study):
    """Every file that DVC or Git could track, with its content."""
    tops = [path for path in study.iterdir() if path.name not in (".git", ".dvc", "local")]
    files = [file for top in tops for file in (top, *top.rglob("*")) if file.is_file()]
    return {file: file.read_bytes() for file in files if file.suffix != ".pyc"}


def planned(study, run, **constants):
    """The plan from the study's own code, in which the planner's constants have these values."""
    for name, value in ({"ENOUGH_SECONDS": 0.1} | constants).items():  # no rate need be steady
        line = re.compile(rf"^{name} = .*", re.MULTILINE)
        (file,) = (f for f in study.glob("lungtmb/planning/*.py") if line.search(f.read_text()))
        file.write_text(line.sub(f"{name} = {value}", file.read_text()))
    before = tracked(study)
    plan = json.loads(run(study, "sh", "-c", "lungtmb plan --json 2>/dev/null"))
    assert tracked(study) == before and not plan["problems"]
    return plan


def size_bytes(files):
    return sum(file.stat().st_size for file in files)


def test_deferred_work_is_not_done_and_stored_work_is_found():
    def fill(folder):
        (folder / "result").touch()

    stored = cached("cheap", 1, fill)
    with deferring(but=("allowed",)):
        assert cached("cheap", 1, fill) == stored
        assert (cached("allowed", 2, fill) / "result").exists()
        with pytest.raises(NotStoredError):
            cached("cheap", 2, fill)
    assert len(list(stored.parent.glob("*/result"))) == 1
    assert (cached("cheap", 2, fill) / "result").exists()


def test_a_rehearsed_stage_changes_neither_what_pruning_keeps_nor_the_timings(
    tmp_path, monkeypatch
):
    def fill(folder):
        (folder / "result").touch()

    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    with recording_uses("toy"):
        kept = cached("cheap", 1, fill)
    with deferring(but=("cheap",)):
        with recording_uses("toy"):
            tried = cached("cheap", 2, fill)
        record_timing("toy")
    in_use = {entry.folder: entry.in_use for entry in list_entries(kept.parents[1])}
    assert in_use == {kept: True, tried: False}
    assert not read_timings()


def test_slides_that_are_not_decoded_are_still_to_map():
    assert share_to_do(Counter(maps=10, tiles=530), "maps", 540) == 1
    assert share_to_do(Counter(maps=4, tiles=50), "maps", 540) == 0.1
    assert share_to_do(Counter(patch_scores=3), "maps", 540) == 0
    assert share_to_do(Counter(), "maps", 540) == 1


def test_it_says_what_will_not_fit():
    stages = {"tiles": StagePlan(peak_gb=2), "train_weak": StagePlan(peak_gb=24), "x": StagePlan()}
    plan = Plan(stages=stages, memory_gb=16, disk_needed_gb={"a": 60, "b": 50}, disk_free_gb=100)
    memory, disk = planning.why_it_will_not_fit(plan)
    assert "`train_weak` needs about 24.0 GB" in memory and "110.0 GB of disk" in disk
    plan.memory_gb, plan.disk_free_gb = 25, 111
    assert not planning.why_it_will_not_fit(plan)


@pytest.mark.slow
def test_a_study_of_tables(tmp_path, new_study, run, run_stages):
    study = new_study(tmp_path, TABLES_ONLY)
    stopped = run(study, "lungtmb", "plan", fails=True)
    assert "will stop at `inventory`" in stopped and "clinical.csv: no such file" in stopped

    write_table(study)
    before = tracked(study)
    shown = run(study, "lungtmb", "plan")
    assert tracked(study) == before
    assert "Regressions that will run: clinical, selected." in shown
    run_stages(study, *stages_of(study, last="tiles"))
    assert read_json(study / "data/tiles/status.json")["not_run"] in shown


@pytest.mark.slow
def test_a_study_of_embeddings(tmp_path, new_study, run):
    changes = {"inputs.embeddings": "h5", "train_weak.embeddings.fit.rounds": 2}
    study = new_study(tmp_path, TABLES_ONLY | changes)
    write_table(study)
    (study / "local/inputs/h5").mkdir()
    for number in range(60):
        write_bag(study / f"local/inputs/h5/c{number}.h5", bool(number % 2), number, 36, 6, 32)
    plan = planned(study, run)
    assert [name for name, why in plan["image_models"].items() if not why] == ["embeddings"]
    assert plan["regressions"]["embeddings"] is None and plan["regressions"]["ws_s1"]
    assert plan["stages"]["train_attention"]["note"] == "3 to train"
    assert plan["stages"]["cross_validate"]["note"].startswith("15 to train")


@pytest.mark.slow
def test_slides_too_many_to_read(tmp_path, new_study, run, run_stages):
    changes = {
        "synthesize.cases": 24,
        "synthesize.annotated_cases": 8,
        "split.weak_folds": 2,
        "train_histology.replicas": 1,
        "train_histology.fit.steps_per_round": 2,
        "train_histology.fit.normalization_batches": 1,
    }
    study = new_study(tmp_path, changes)
    run_stages(study, "check", "synthesize")
    counts = pd.read_csv(study / "data/synthesize/clinical.csv").mutation_count
    set_params(study, {"thresholds.primary": int(counts.nlargest(5).min())})
    plan = planned(study, run, MOST_CHECKSUMMED_BYTES=0, DECODED_BYTES_PER_CORE=0)
    store = study / "local/work"
    decoded = set(store.glob("tiles/*/slide.json"))
    assert 3 <= len(decoded) == plan["slides"]["decoded"] <= 5
    assert not list(store.glob("histology/*/*"))

    run_stages(study, *stages_of(study, last="tiles"), "train_histology", "train_weak")
    tissue = pd.read_csv(study / "data/tiles/tissue.csv")
    assert len(list(store.glob("tiles/*/slide.json"))) == len(tissue) == plan["slides"]["count"]
    assert plan["slides"]["tissue_mm2"] == pytest.approx(tissue.mm2.sum())
    why_not = plan["image_models"]
    assert why_not["histology"] is None and "a fold would train on" in why_not["ws_s1"]
    assert why_not["ws_s1"] == read_json(study / "data/train_weak/status.json")["not_run"]
    unpacked_bytes = plan["disk_needed_gb"]["unpacked training pixels"] * 1e9
    assert unpacked_bytes == pytest.approx(size_bytes(store.glob("pixels/*/*.rgb")))
    added = [
        file
        for done in {*store.glob("tiles/*/slide.json")} - decoded
        for file in done.parent.iterdir()
    ]
    assert plan["disk_needed_gb"]["tiles"] * 1e9 == pytest.approx(size_bytes(added), rel=0.3)


@pytest.mark.slow
def test_finished_work_costs_nothing(smoke_copy, run):
    set_params(smoke_copy, {"train_histology.replicas": 3})
    plan = planned(smoke_copy, run, QUICK_SETUP_CPU_SECONDS=0)  # as for a large network
    assert {"cohort", "tiles", "train_weak", "score_weak"} <= set(plan["up_to_date"])
    assert plan["stages"]["train_histology"]["note"].startswith("1 to train")
    fitted = read_json(smoke_copy / "data/stage_two/models.json")["primary"]["models"]
    assert {name for name, why in plan["regressions"].items() if not why} == set(fitted)


def test_the_trials_of_ws_s1_use_a_network_of_the_studys_size(smoke_copy, profile, monkeypatch):
    from lungtmb.planning import costs, trials

    for module in (costs, trials):
        monkeypatch.setattr(module, "ENOUGH_SECONDS", 0.1)
    monkeypatch.setattr(trials, "QUICK_SETUP_CPU_SECONDS", 0)
    monkeypatch.setenv("DVC_ROOT", str(smoke_copy))
    monkeypatch.chdir(smoke_copy)
    sized = slides.size_up(params := profile("smoke"))
    training, scoring = (trials.run_trial(n, params, sized) for n in ("train_weak", "score_weak"))
    trained = smoke_copy / "data/train_weak/0.weights.h5"
    assert training["weights_bytes"] == pytest.approx(size_bytes([trained]), rel=0.05)
    scored = read_json(smoke_copy / "data/score_weak/logits.json")
    tiles = (scoring["all"] / scoring["tile"])[0]
    assert len(scored) < tiles <= len(sized) * (448 // params.train_weak.network.tile_px) ** 2
