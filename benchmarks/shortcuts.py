"""Three ways to map at the cost of one replica, each against all ten, on WSSS4LUAD's fields.

The `demo` network's replicas learn from TRAIN_DIR, and a student learns from their maps of it. A
simulated slide is a run of five neighbouring fields of TEST_DIR, which are drawn again and again as
its blocks. Prints JSON: each way's largest difference in a fraction, over the slides.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from studies import profile_parameters
from wsss4luad import COLORS, PARAMS, fields
from wsss4luad_ablation import RUN_FIELDS, annotated

from lungtmb.learning.startup import start_tensorflow
from lungtmb.prediction.route import TOLERANCE
from lungtmb.slides.annotations.names import UNLABELLED
from lungtmb.slides.tiles import tile_slide

REPLICAS, DRAWS = 10, 10
BLOCKS = 60  # as on 200 mm² with the paper's network


def patch_counts(train_dir: Path, test_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """For each test field and class, the patches from each member, and those from the student."""
    from lungtmb.models.histology.ensemble import Ensemble
    from lungtmb.models.histology.training import train_replicas

    params = profile_parameters("demo", PARAMS | {"train_histology.replicas": REPLICAS})
    settings, block_cells = params.train_histology, params.map_slides.block_cells
    known, unseen = (
        [annotated(*each, params) for each in fields(f)] for f in (train_dir, test_dir)
    )
    training, tested = ([tile_slide(s.file, params.tiles) for s in own] for own in (known, unseen))

    def trained(labels: list[np.ndarray], **changes: object) -> Ensemble:
        weights = train_replicas(training, labels, settings.model_copy(update=changes))
        return Ensemble.of(weights, list(COLORS), settings.network)

    def counts(model: Ensemble) -> np.ndarray:
        maps = (model.map_slide(slide, block_cells) for slide in tested)
        members = ((each.patches, *each.replica_patches) for each in maps)
        return np.array([[list(patches.values()) for patches in own] for own in members])

    teacher = trained([slide.raters[0] for slide in known])
    taught = [
        np.where(slide.tissue(), teacher.map_slide(slide, block_cells).classes(), UNLABELLED)
        for slide in training
    ]
    # It trains for as long as all the replicas together, on the classes in their own proportions.
    longer = settings.fit.model_copy(update={"rounds": REPLICAS * settings.fit.rounds})
    student = trained(
        [grid.astype(np.int8) for grid in taught], replicas=1, class_balance=0.0, fit=longer
    )
    return counts(teacher), counts(student)[:, 0]


def differences(members: np.ndarray, student: np.ndarray, blocks: np.ndarray) -> dict[str, float]:
    """For a slide of these fields, each way's largest difference from the ensemble's fractions."""
    dealt = np.zeros((REPLICAS, len(COLORS)))
    for block in blocks:  # to the replica with the fewest patches so far
        replica = dealt.sum(axis=1).argmin()
        dealt[replica] += members[block, 1 + replica]
    ways = {
        "dealt": dealt,
        "sampled": members[blocks[: len(blocks) // REPLICAS], 0],
        "distilled": student[blocks],
    }
    full = members[blocks, 0].sum(axis=0) / members[blocks, 0].sum()
    return {way: abs(own.sum(axis=0) / own.sum() - full).max() for way, own in ways.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_dir", type=Path)
    parser.add_argument("test_dir", type=Path)
    given = parser.parse_args()
    start_tensorflow()
    members, student = patch_counts(given.train_dir, given.test_dir)
    rng = np.random.default_rng(0)
    slides = [
        differences(members, student, first + rng.integers(RUN_FIELDS, size=BLOCKS))
        for first in range(len(student) - RUN_FIELDS + 1)
        for _ in range(DRAWS)
    ]
    for way in slides[0]:
        gaps = np.array([slide[way] for slide in slides])
        figures = {"median": np.median(gaps), "largest": gaps.max()}
        print(json.dumps({"way": way, **figures, "within_tolerance": np.mean(gaps <= TOLERANCE)}))
