"""Stages that write the pipeline's files from random numbers. Only stage two is the real one."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from lungtmb.cohort.target import Target
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.params import read_yaml
from lungtmb.tmb.blocks import Available
from lungtmb.tmb.settings import StageTwoSettings
from lungtmb.tmb.training import fit_at_thresholds

CASES, FOLDS, PATCHES = 240, 4, 150
CLASSES = ["acinar", "solid", "other"]
BLOCKS = {"clinical": ["age"], "patterns": ["fraction_solid"], "ws_s1": ["ws_s1"]}
PARAMS = {
    "inputs": {"source": "synthetic"},
    "split": {"cases": CASES, "held_out_from": 160},
    "thresholds": {"primary": 100, "secondary": 80},
    "borrow": {"model": None, "sha256": None, "train_further": False},
    "train_histology": {"seed": 0, "replicas": 4, "skill": 1.5, "luck": 0.1, "orientations": 1},
    "train_weak": {"seed": 0, "skill": 1.5},
    "stage_two": {
        "inverse_penalties": [1],
        "models": {"clinical": ["clinical"], "histology": ["patterns"], "ws_s1": ["ws_s1"]},
        "select_features": False,
    },
}
# Each stage's parameters, and the stages that it reads.
STAGES = {
    "train_histology": (["inputs", "borrow", "train_histology"], []),
    "train_weak": (["train_weak"], []),
    "calibrate": ([], ["train_histology"]),
    "map_slides": ([], ["train_histology"]),
    "features": (["split"], ["train_histology", "train_weak"]),
    "stage_two": (["thresholds", "stage_two"], ["features"]),
}
DVC_YAML = {
    "stages": {
        name: {
            "cmd": f"python toy.py {name}",
            "deps": ["toy.py", "library", *(f"data/{stage}" for stage in earlier)],
            "params": params,
            "outs": [f"data/{name}"],
        }
        for name, (params, earlier) in STAGES.items()
    }
}


def train_histology(folder, params):
    settings = params["train_histology"]
    luck = np.random.default_rng(settings["seed"]).normal(size=settings["replicas"])
    skills = settings["skill"] + settings["luck"] * luck
    (folder / "0.weights.h5").write_text(json.dumps([settings["seed"], skills.tolist()]))
    (folder / "architecture.json").write_text(json.dumps(settings["orientations"]))


def train_weak(folder, params):
    skills = [params["train_weak"]["skill"]] * FOLDS
    (folder / "0.weights.h5").write_text(json.dumps([params["train_weak"]["seed"], skills]))


def network_scores(folder, stage, signal):
    """Members first. They share an error that retraining does not change."""
    seed, skills = json.loads((folder.parent / stage / "0.weights.h5").read_text())
    shared = np.random.default_rng(len(stage)).normal(size=signal.shape)
    if (architecture := folder.parent / stage / "architecture.json").exists():
        shared /= json.loads(architecture.read_text())
    own = np.random.default_rng([seed, len(stage), 1]).normal(size=(len(skills), *signal.shape))
    return np.multiply.outer(skills, signal) + shared + 0.3 * own


def write_patches(folder, file, cases):
    """Two slides a case."""
    slides = np.arange(2 * cases).repeat(PATCHES)
    labels = np.random.default_rng(cases).integers(len(CLASSES), size=len(slides))
    replicas = softmax(network_scores(folder, "train_histology", np.eye(3)[labels]), axis=-1)
    sampled = np.arange(0, len(labels), 2)
    (folder / file).parent.mkdir(exist_ok=True)
    np.savez(
        folder / file,
        names=["never_drawn", *CLASSES],
        classes=CLASSES,
        labels=labels + 1,
        probabilities=replicas.mean(axis=0).astype(np.float32),
        groups=slides // 2,
        cases=[f"PATIENT-{i}" for i in range(cases)],
        slides=[f"SLIDE-{i}" for i in range(2 * cases)],
        slide_of_cell=slides,
        positions=np.tile(np.arange(PATCHES), 2 * cases),
        sampled=sampled,
        replica_probabilities=replicas.swapaxes(0, 1)[sampled],
    )


def calibrate(folder, params):
    write_patches(folder, "cells.npz", cases=8)


def map_slides(folder, params):
    write_patches(folder, "test_cells/own.npz", cases=12)


def features(folder, params):
    rng, number = np.random.default_rng(99), np.arange(CASES)
    risk = rng.normal(size=CASES)
    held_out = number >= params["split"]["held_out_from"]
    shares = network_scores(folder, "train_histology", risk)
    logits = network_scores(folder, "train_weak", risk)
    cases = pd.DataFrame(
        {
            "case_id": [f"PATIENT-{i}" for i in number],
            "burden": 90 + 20 * risk,
            "age": 60 + risk + 4 * rng.normal(size=CASES),
            "tmb_train": ~held_out,
            "tmb_test": held_out,
            "unseen_sites": False,
            "unscored": None,
            "weak_fold": number % FOLDS,
            "stage_two_fold": number % 3,
            "fraction_solid": shares.mean(axis=0),
            "ws_s1": np.where(held_out, np.nan, logits[number % FOLDS, number]),
        }
        | {f"ws_s1_fold_{fold}": each for fold, each in enumerate(logits)}
    )
    cases[: params["split"]["cases"]].to_csv(folder / "cases.csv", index=False)
    replicas = (
        cases[["case_id"]].assign(replica=i, fraction_solid=s) for i, s in enumerate(shares)
    )
    pd.concat(replicas).to_csv(folder / "replicas.csv", index=False)


def stage_two(folder, params):
    fitted, predictions = fit_at_thresholds(
        read_frame(folder.parent / "features/cases.csv"),
        {name: Available(columns) for name, columns in BLOCKS.items()},
        {name: Target(value) for name, value in params["thresholds"].items()},
        StageTwoSettings(**params["stage_two"]),
    )
    (folder / "models.json").write_text(json.dumps(fitted))
    predictions.to_csv(folder / "predictions.csv", index=False)


def run(study, name):
    folder = study / "data" / name
    folder.mkdir(parents=True, exist_ok=True)
    globals()[name](folder, read_yaml(study / "params.yaml"))


if __name__ == "__main__":
    run(Path(), sys.argv[1])
