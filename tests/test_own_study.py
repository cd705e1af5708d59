"""A second study of the smoke cohort, brought as a user's own files and run on a Dask cluster.

It starts from an empty work store, loses a worker on the way, and has every TMB-Test label
reversed. So one run shows repeatability, that workers change nothing, and that no label leaks.
"""

import io
import shutil
import threading
import time
from collections import Counter
from contextlib import redirect_stderr

import h5py
import pandas as pd
import pytest

from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.pipeline.store import list_entries
from lungtmb.study.profiles import set_params
from tests.dask_cluster import dask_cluster
from tests.studies import copy_of, stages_of

pytestmark = pytest.mark.slow

ANOTHER_QUESTION = {
    "tables.target": "EGFR",
    "features.spatial.enabled": True,
    "stage_two.models": {"clinical": ["clinical"], "with_spatial": ["spatial", "patterns"]},
    "stage_two.select_features": False,
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real scheduler on loopback, and its two worker processes."""
    with dask_cluster(tmp_path_factory.mktemp("cluster"), CODE_ROOT, workers=2) as started:
        address, (_, *workers) = started
        yield address, workers


@pytest.fixture(scope="module")
def study(smoke, cluster, tmp_path_factory, new_study, run_stages):
    study = new_study(tmp_path_factory.mktemp("own"), {"inputs.source": "own"})
    cohort, inputs = smoke / "data/synthesize", study / "local/inputs"
    for name in ("slides", "annotations"):
        shutil.copytree(cohort / name, inputs / name)
    listing = (cohort / "slide_list.csv").read_text().replace(",synthetic\n", ",own\n")
    (inputs / "slide_list.csv").write_text(listing)
    table = pd.read_csv(cohort / "clinical.csv", dtype={"mutation_count": "Int64", "age": "Int64"})
    splits = read_frame(smoke / "data/split/cases.csv")
    tested = table.case_id.isin(splits.case_id[splits.tmb_test])
    table.loc[tested, "mutation_count"] = [
        9 if n >= 323 else 999 for n in table.mutation_count[tested]
    ]
    table.to_csv(inputs / "clinical.csv", index=False)

    address, workers = cluster
    printed = io.StringIO()

    def kill_a_worker_in_training():
        while not any(study.glob("local/work/histology/*.partial/checkpoint.npz")):
            time.sleep(0.1)
        workers[0].kill()

    threading.Thread(target=kill_a_worker_in_training, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(printed):
        patch.setenv("LUNGTMB_SCHEDULER", address)
        run_stages(study, *stages_of(study, last="evaluate_tmb"))
    assert workers[0].poll() is not None
    # Only workers name a replica, so the stage's own process trained nothing.
    assert "Replicas" in printed.getvalue() and "replica 1 of 2" not in printed.getvalue()
    return study


def weights(study):
    found = {}
    for path in study.glob("data/train_*/*.weights.h5"):

        def note(name, item, path=path):
            if isinstance(item, h5py.Dataset):
                found[path.parent.name, path.name, name] = item[()].tobytes()

        with h5py.File(path) as file:
            file.visititems(note)
    return found


def stored(study):
    return {entry.folder for entry in list_entries(study / "local/work")}


def test_neither_the_cluster_nor_the_test_labels_change_a_model(smoke, study):
    assert {name for name, *_ in weights(smoke)} == {"train_histology", "train_weak"}
    assert weights(study) == weights(smoke)
    for name in ("calibrate/class_weights.json", "stage_two/models.json"):
        assert read_json(study / "data" / name) == read_json(smoke / "data" / name)
    before, after = (read_json(each / "metrics/tmb.json")["primary"] for each in (smoke, study))
    for model in ("clinical", "histology", "lungcnn_tmb", "ws_s1", "ws_tmb", "hybrid"):
        assert after[model]["development"] == before[model]["development"]
        reversed_auc = 1 - before[model]["test"]["auc"]["value"]
        assert after[model]["test"]["auc"]["value"] == pytest.approx(reversed_auc)


def test_new_slides_cost_only_themselves_and_no_result_goes_stale(
    study, cluster, tmp_path, run, run_stages, write_svs, pink_noise
):
    """This run of DVC also has spatial features, and the same labels under another name."""
    study = copy_of(study, tmp_path)
    run(study, "dvc", "commit", "--force", "--with-deps", "evaluate_tmb")
    inputs = study / "local/inputs"
    cases = read_frame(study / "data/split/cases.csv").set_index("case_id")
    cells = read_frame(study / "data/map_slides/cells.csv").set_index("slide_id")
    slides = read_frame(study / "data/split/slides.csv").drop_duplicates("case_id", keep=False)
    first, second, removed, *_ = slides[slides.case_id.map(cases.tmb_test)].itertuples()
    entries = stored(study)

    (inputs / first.path).rename(tmp_path / "aside")
    (inputs / second.path).rename(inputs / first.path)
    (tmp_path / "aside").rename(inputs / second.path)
    (inputs / removed.path).unlink()
    listing = pd.read_csv(inputs / "slide_list.csv").query(f"case_id != {removed.case_id!r}")
    table = pd.read_csv(inputs / "clinical.csv", dtype="str")
    template = table[table.case_id.map(cases.unseen_sites)].head(1)  # held out by its site
    for number in range(5):
        write_svs(inputs / f"slides/new{number}.svs", pink_noise(600, 600, number), 0.5)
        listing.loc[-1 - number] = [f"new{number}.svs", f"new{number}", "own"]
        table = pd.concat([template.assign(case_id=f"new{number}"), table])
    listing.to_csv(inputs / "slide_list.csv", index=False)
    counts = table.pop("mutation_count").astype(float)
    table["EGFR"] = counts.ge(323).map({True: "mutant", False: "wild type"}).where(counts > 0)
    table.to_csv(inputs / "clinical.csv", index=False)
    set_params(study, ANOTHER_QUESTION)

    run(study, "dvc", "repro", "tiles", LUNGTMB_SCHEDULER=cluster[0])
    run(study, "dvc", "repro", "evaluate_tmb")
    run_stages(study, "evaluate_cohort", "evaluate_histology", "evaluate_raters")  # for the report
    run_stages(study, *stages_of(study, first="analyze_tmb"))

    metrics = read_json(study / "metrics/tmb.json")
    assert metrics["target"] == read_json(study / "data/model/model.json")["target"] == "EGFR"
    assert 0 <= metrics["primary"]["with_spatial"]["test"]["auc"]["value"] <= 1
    assert "EGFR-positive" in (study / "data/report/report.html").read_text()

    added = {path for path in stored(study) - entries if path.parent.name != "figures"}
    of_a_slide = ["tiles", "tiles", "maps", "tile_scores"]  # the first is its survey
    assert Counter(path.parent.name for path in added) == Counter(5 * of_a_slide)
    now = read_frame(study / "data/split/cases.csv").set_index("case_id")
    assert now.held_out[cases.index].equals(cases.held_out)
    mapped = read_frame(study / "data/map_slides/cells.csv").set_index("slide_id")
    assert mapped.loc[first.slide_id].tolist() == cells.loc[second.slide_id].tolist()
    assert mapped.loc[second.slide_id].tolist() == cells.loc[first.slide_id].tolist()
    assert removed.case_id not in set(read_frame(study / "data/features/cases.csv").case_id)

    # Nothing needs the removed slide.
    assert "Removed 4 unused entries" in run(study, "lungtmb", "store", "--prune")
    pruned = Counter(path.parent.name for path in (entries | added) - stored(study))
    assert pruned == Counter(of_a_slide)
