"""The networks whose training adds noise, and the blocks of features that each one feeds."""

from dataclasses import dataclass
from typing import Literal

from lungtmb.comparison.revision import Revision, UnavailableError

WEIGHTS_SUFFIX = ".weights.h5"


@dataclass(frozen=True)
class Network:
    title: str
    stage: str
    blocks: tuple[str, ...]
    # Replicas have rows in `replicas.csv`. Folds have a column `<input>_fold_<k>` in `cases.csv`.
    member: Literal["replica", "fold"]


HISTOLOGY = Network("LungCNN-Histo", "train_histology", ("patterns", "spatial"), "replica")
NETWORKS = [
    HISTOLOGY,
    Network("WS-S1", "train_weak", ("ws_s1",), "fold"),
    Network("The model on embeddings", "train_attention", ("embeddings",), "fold"),
]


def retrained_networks(a: Revision, b: Revision) -> list[Network]:
    """Those whose weights differ. A setting for inference alone adds no training noise."""
    return [network for network in NETWORKS if _weights_differ(network.stage, a, b)]


def _weights_differ(stage: str, a: Revision, b: Revision) -> bool:
    if len({a.output_hash(stage), b.output_hash(stage)} - {None}) < 2:
        return False
    try:
        before, after = (
            {file: md5 for file, md5 in side.files(stage).items() if file.endswith(WEIGHTS_SUFFIX)}
            for side in (a, b)
        )
    except UnavailableError:
        return True  # the cautious answer
    return before != after
