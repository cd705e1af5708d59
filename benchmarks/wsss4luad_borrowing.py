"""What a borrowed LungCNN-Histo is worth to a study with few annotations, inside TRAIN_DIR.

Alternate fields train the lender. The rest are dealt into thirds: each in turn is a study's own
annotations, and the other two test it. Prints one line of JSON a run.
"""

import argparse
import json
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from importlib import import_module
from pathlib import Path

import pandas as pd
from studies import new_study
from wsss4luad import COLORS, PARAMS, SOURCE, link_fields

from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.params import read_yaml
from lungtmb.pipeline.stage import Stage
from lungtmb.prediction.saved import SavedModel
from lungtmb.study.profiles import set_params

DRAWS = 3
SMALL = {"train_histology.replicas": 1, "split.calibration_share": 0.0, "statistics.draws": 200}
WAYS = {
    "borrowed": {"borrow.model": "lender", "borrow.train_further": False},
    "borrowed, then trained": {"borrow.model": "lender", "borrow.train_further": True},
    "from scratch": {"borrow.model": None},
}


def run_until(last: str, fields: pd.DataFrame) -> None:
    """Runs the study in this process, as starting Python for each stage would take longer."""
    fields.to_csv("local/inputs/slide_list.csv", index=False)
    shutil.rmtree("data", ignore_errors=True)
    stages = list(read_yaml(Path("dvc.yaml"))["stages"])
    with redirect_stdout(sys.stderr):
        for name in stages[: stages.index(last) + 1]:
            Stage(name).run(getattr(import_module(f"stages.{name}"), name))


def measured() -> dict[str, object]:
    auc = read_json(Path("metrics/histology.json"))[SOURCE]["auc"]
    counts = pd.read_csv("data/evaluate_histology/confusion.csv")
    right = counts.cells[counts.reference == counts.predicted].sum() / counts.cells.sum()
    return {"accuracy": right, "auc": {name: auc[name]["value"] for name in COLORS}}


def compare_ways() -> None:
    fields = pd.read_csv("local/inputs/slide_list.csv")
    lends = fields.index % 2 == 0
    run_until("model", fields.assign(exclude=["" if each else "other study" for each in lends]))
    lender = SavedModel.load(Path(shutil.move("data/model", "local/inputs/lender")))
    set_params(Path(), {"borrow.sha256": lender.sha256, "train_histology.fit.rounds": 2})

    fields["exclude"] = ["other study" if each else "" for each in lends]
    for draw in range(DRAWS):
        own = fields.index // 2 % DRAWS == draw
        fields["split"] = ["development" if each else "held_out" for each in own]
        for way, changes in WAYS.items():
            set_params(Path(), changes)
            run_until("evaluate_histology", fields)
            print(json.dumps({"draw": draw, "way": way, **measured()}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_dir", type=Path)
    folder = parser.parse_args().train_dir
    with tempfile.TemporaryDirectory() as study:
        link_fields(new_study(Path(study), PARAMS | SMALL), {"development": folder})
        with chdir(study):
            compare_ways()
