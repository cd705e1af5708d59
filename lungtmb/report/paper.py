"""The figures that the paper's text gives. They come from its data, not from this study's."""

from collections.abc import Mapping
from typing import Any

from lungtmb.report.wording import NamedTarget

HEADING = "Paper"  # starts the heading of every column of these

NETWORK_SIZES = {  # by parameter: the full size, and how to word a smaller one
    "context_px": (512, "{} µm of context"),
    "tile_px": (512, "tiles of {} µm"),
    "width": (1, "{:g} times the width"),
    "blocks": (17, "{} of 17 blocks"),
}
SPLITS = {
    "histo_train": "68 slides",
    "histo_calibration": "8 slides",
    "histo_test": "40 TCGA and 50 external slides",
    "tmb_train": "242 cases, 295 slides",
    "ws_train": "261 cases, 317 slides",
    "tmb_test": "177 slides",
    "unseen_sites": "84 slides",
}
HISTOLOGY_AUCS = {
    "TCGA": {"necrosis": "0.98 [0.97, 0.99]", "leukocytes": "0.96 [0.95, 0.98]", "mean": "0.93"},
    "external": {
        "necrosis": "0.98 [0.98, 0.99]",
        "leukocytes": "0.99 [0.98, 0.99]",
        "mean": "0.92",
    },
}
KAPPAS = {
    "all": "0.64 [0.60, 0.68]",
    "tumor_or_not": "0.96 [0.95, 0.97]",
    "tumor_subtypes": "0.37 [0.30, 0.42]",
    "non_tumor": "0.88 [0.83, 0.92]",
}
# The rest are keyed by threshold and model first.
TMB = {
    ("primary", "clinical", "test", "auc"): "0.63 [0.53, 0.72]",
    ("primary", "clinical", "unseen_sites", "auc"): "0.66 [0.51, 0.79]",
    ("primary", "lungcnn_tmb", "test", "auc"): "0.71 [0.63, 0.79]",
    ("primary", "lungcnn_tmb", "test", "sensitivity"): "0.712",
    ("primary", "lungcnn_tmb", "test", "specificity"): "0.717",
    ("primary", "lungcnn_tmb", "unseen_sites", "auc"): "0.77 [0.64, 0.88]",
    ("primary", "lungcnn_tmb", "unseen_sites", "sensitivity"): "0.783",
    ("primary", "lungcnn_tmb", "unseen_sites", "specificity"): "0.776",
    ("primary", "ws_tmb", "test", "auc"): "0.72 [0.64, 0.80]",
    ("primary", "hybrid", "test", "auc"): "0.75 [0.66, 0.83]",
}
PAIRED_P = {("primary", "lungcnn_tmb", "clinical", "test"): "0.002"}
COEFFICIENTS = {
    ("primary", "lungcnn_tmb", "fraction_solid"): "1.13",
    ("primary", "lungcnn_tmb", "smoking_current"): "0.90 (smoking status)",
}


def on_tmb(target: NamedTarget, figures: Mapping[Any, str], key: object) -> str:
    """The paper's figure under `key`. It is empty for a target other than TMB."""
    return "" if target.column else figures.get(key, "")
