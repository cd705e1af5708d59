"""LungCNN-Histo on real lung adenocarcinoma tissue: the fields of WSSS4LUAD (Han et al. 2022).

Makes a study in which TRAIN_DIR is development and TEST_DIR is held out, runs it with DVC, and
prints JSON as the last line. Each folder has `img/NAME.png` and `mask/NAME.png`. The `improved`
profile was chosen on the 65 fields that docs/results.md names, so only others can test it.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from studies import new_study, reproduce

from lungtmb.pipeline.files import read_json

SOURCE = "wsss4luad"
COLORS = {"tumor": "#004080", "stroma": "#408000", "normal": "#f39800"}
PARAMS = {
    "inputs.source": SOURCE,
    "inputs.tables": [],
    "classes.names": list(COLORS),
    "classes.tumor": ["tumor"],
    "classes.aliases": {},
    "classes.colors": COLORS,
    "tiles.size_px": 128,  # the fields are small
}
PROBE = {
    "pretrained": {
        "name": "timm/inception_v3.tv_in1k",
        "sha256": "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
    },
    "radii_cells": [0, 4, 12, 48],
    "windows": 200,
    "penalty": 0.1,
}


def fields(folder: Path) -> list[tuple[Path, Path]]:
    """Each image with its mask."""
    images = sorted((folder / "img").glob("*.png"))
    if not images:
        sys.exit(f"{folder} has no img/*.png")
    return [(image, folder / "mask" / image.name) for image in images]


def link_fields(inputs: Path, folders: dict[str, Path]) -> None:
    """Each field is a slide and a case of its own, as the challenge names no patients."""
    rows = []
    for split, folder in folders.items():
        for image, mask in fields(folder):
            name = f"{split}_{image.name}"
            for kind, target in {"slides": image, "annotations": mask}.items():
                (inputs / kind).mkdir(exist_ok=True)
                (inputs / kind / name).symlink_to(target.resolve())
            rows.append({"slide": name, "case_id": Path(name).stem, "mpp": 1, "split": split})
    pd.DataFrame(rows).to_csv(inputs / "slide_list.csv", index=False)


def run_study(study: Path, train: Path, test: Path, profile: str) -> dict[str, object]:
    link_fields(new_study(study, PARAMS, profile), {"development": train, "held_out": test})
    seconds = reproduce(study)

    measured = read_json(study / "metrics/histology.json")[SOURCE]
    confusion = pd.read_csv(study / "data/evaluate_histology/confusion.csv")
    cells = confusion.pivot(index="reference", columns="predicted", values="cells")
    iou = np.diag(cells) / (cells.sum(axis=0) + cells.sum(axis=1) - np.diag(cells))
    return {
        "mean_auc": measured["auc"]["mean"]["value"],
        "miou": iou.mean(),
        "auc": {name: measured["auc"][name]["value"] for name in COLORS},
        "iou": iou.dropna().to_dict(),
        "cells": measured["cells"],
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_dir", type=Path)
    parser.add_argument("test_dir", type=Path)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the study here, and keep it")
    parser.add_argument("--profile", default="improved")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = arguments.keep or Path(scratch)
        result = run_study(study, arguments.train_dir, arguments.test_dir, arguments.profile)
        print(json.dumps(result))
