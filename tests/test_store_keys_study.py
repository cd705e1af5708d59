"""Edits to the code of a copy of the smoke study, and the work that its stages then do."""

import re
from collections import Counter

import pytest

pytestmark = pytest.mark.slow

NETWORK_STAGES = ["tiles", "train_histology", "calibrate", "map_slides", "train_weak", "score_weak"]


def edit(study, name, pattern, replacement):
    file = study / "lungtmb" / name
    text, count = re.subn(pattern, replacement, file.read_text(), count=1, flags=re.MULTILINE)
    assert count, name
    file.write_text(text)


def add_a_step(study, name, function):
    """Puts a statement that changes no number at the start of a function."""
    edit(study, name, rf"^(def {function}\([\s\S]*?:\n)(?=    \S)", r"\1    int()\n")


def comment_and_reformat(study, run):
    for file in [*study.glob("lungtmb/**/*.py"), *study.glob("stages/*.py")]:
        text = re.sub(r'^( *""")(?=[A-Z])', r"\1Reworded. ", file.read_text(), flags=re.MULTILINE)
        file.write_text(text if "synthetic" in file.parts else f"# A comment.\n{text}")
    run(study, "ruff", "format", "--no-cache", "--line-length", "60", "lungtmb", "stages")


@pytest.fixture
def work_done(smoke_copy, run_own_stages):
    def run_stages(*names):
        before = set(smoke_copy.glob("local/work/*/*/"))
        run_own_stages(smoke_copy, *names)
        added = set(smoke_copy.glob("local/work/*/*/")) - before
        return Counter(path.parent.name for path in added if path.parent.name != "uses")

    return run_stages


def test_each_edit_costs_only_the_work_that_it_can_alter(smoke_copy, run, work_done):
    study = smoke_copy
    stored = Counter(path.parent.name for path in study.glob("local/work/*/*/"))
    add_a_step(study, "pipeline/cluster.py", "portable")
    add_a_step(study, "pipeline/parallel.py", "with_progress")
    add_a_step(study, "stats/roc.py", "auc")
    edit(study, "scoring.py", r"^(def \w+\([\s\S]*?:\n)(?=    \S)", r"\1    int()\n")
    for model in ("histology", "ws_s1"):
        edit(study, f"models/{model}/model.py", r'^(    summary = \(?\s*")', r"\1Reworded. ")
    comment_and_reformat(study, run)
    assert work_done(*NETWORK_STAGES) == {}

    # The same tiles from a new reader, and the same weights from a new way to train WS-S1.
    add_a_step(study, "slides/tissue/survey.py", "survey")
    add_a_step(study, "slides/tiles.py", "_store_tiles")
    add_a_step(study, "models/ws_s1/tiles.py", "train_network")
    assert work_done(*NETWORK_STAGES) == {kind: stored[kind] for kind in ("tiles", "ws_s1")}


def test_a_prediction_is_made_again_after_its_template_is_edited(smoke_copy, run):
    study, page = smoke_copy, smoke_copy / "result/prediction.html"
    slide = min(study.glob("data/synthesize/slides/*.svs"))
    program = f"""
from lungtmb.prediction.predictor import Predictor
from pathlib import Path
predictor, template = Predictor("data/model"), Path("lungtmb/export/templates/page.css")
for addition in ("", "", ".edited {{}}"):
    template.write_text(template.read_text() + addition)
    predictor.predict({str(slide)!r}, "result")
    print(Path({str(page)!r}).stat().st_mtime_ns)
"""
    first, again, _ = run(study, "python", "-c", program).split()[-3:]
    assert first == again and ".edited {}" in page.read_text()
