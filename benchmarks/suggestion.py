"""Whether suggested squares teach more than random ones, on WSSS4LUAD (Han et al. 2022).

The public masks stand in for a pathologist. Each round, either `lungtmb suggest`'s own picker or
chance takes some squares, their labels are revealed, and the learner is fitted afresh. Both start
without a model, and choose among the same squares of tissue. The learner is like LungCNN-Histo's
probe: a logistic regression on frozen ImageNet features, which are computed once.

Fields of TRAIN_DIR are cross-validated. With --test, all of them are offered, and that folder is
scored. --network then also trains the demo's small LungCNN-Histo on the first seeds' squares.
Each folder has `img/NAME.png` and `mask/NAME.png`. The last line is JSON.
"""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from studies import profile_parameters
from threadpoolctl import threadpool_limits
from wsss4luad import COLORS, PARAMS, fields
from wsss4luad import PROBE as WIDE_PROBE

from lungtmb.learning.startup import start_tensorflow
from lungtmb.models.histology.settings import ProbeSettings
from lungtmb.pipeline.files import file_md5
from lungtmb.pipeline.locations import WORK_VARIABLE
from lungtmb.slides.annotations.labels import UNLABELLED, annotated_classes, read_labels
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.slides.settings import NOT_TISSUE, PATCH_MM2
from lungtmb.slides.tiles import tile_slide
from lungtmb.slides.tissue.survey import survey
from lungtmb.suggestion.choice import Labelled, choose
from lungtmb.suggestion.squares import Grid, Ground, Guess, Square

SETTINGS = profile_parameters("improved", PARAMS)
PROBE = ProbeSettings(**WIDE_PROBE | {"radii_cells": [0, 4, 12]})  # 48 is wider than a field
SIDE = 8  # patches, so 64 µm: the fields are only 200 to 500 µm wide
BUDGETS = [4, 8, 12, 16, 24, 32, 48, 64]  # squares labelled after each round
NETWORK_SQUARES = 16
FOLDS, CLASSES = 3, len(COLORS)
LEAST_SPREAD = 0.3  # as in the probe


@dataclass(frozen=True)
class Field:
    """One image with its labels, its tissue and the learner's features, by patch."""

    name: str
    file: SlideFile
    pixels: np.ndarray
    tissue: np.ndarray
    labels: np.ndarray
    features: np.ndarray

    def under(self, picked: list[Square]) -> np.ndarray:
        """Its patches that lie in any of the squares."""
        taken = np.zeros_like(self.tissue)
        for square in picked:
            taken[square.window] |= square.slide_id == self.name
        return taken

    def grid(self, picked: list[Square], seed: int) -> Grid:
        """Its squares, as the picker sees them once `picked` are labelled."""
        taken = self.under(picked)

        def read(x: int, y: int, width: int, height: int) -> np.ndarray:
            return self.pixels[y : y + height, x : x + width]

        return Grid(Ground(self.name, "", self.tissue, taken & False, taken, read), SIDE, seed)


Learner = Callable[[np.ndarray], np.ndarray]  # from features to each class's probability
Strategy = Callable[[list[Field], list[Square], Learner | None, int, int], list[Square]]


def load(folder: Path, kept: Path) -> list[Field]:
    """The folder's fields. Their features are kept in `kept`."""
    loaded, encoder = [], None
    kept.mkdir(parents=True, exist_ok=True)
    for image, mask in fields(folder):
        slide, known = Slide(image, 1), SlideFile(image, file_md5(image), 1.0)
        if not (file := kept / f"{known.md5}.npy").exists():
            encoder = encoder or imagenet_encoder()
            np.save(file, encoder(slide))
        pixels = slide.read(0, 0, slide.width, slide.height)
        labels = read_labels(mask, slide, SETTINGS.classes).labels
        features = np.load(file).astype(np.float32)
        loaded.append(Field(image.stem, known, pixels, survey(slide).tissue, labels, features))
    return loaded


def imagenet_encoder() -> Callable[[Slide], np.ndarray]:
    start_tensorflow()
    import keras

    from lungtmb.learning.pretrained import start_inception
    from lungtmb.models.histology.network import build_probe, margin_px, window_px

    probe = build_probe(PROBE, CLASSES)
    start_inception(probe, PROBE.pretrained)
    network, margin = keras.Model(probe.input, probe.layers[-1].input), margin_px(PROBE.context_px)

    def encode(slide: Slide) -> np.ndarray:
        height, width = (window_px(side, PROBE.context_px) for side in slide.patch_shape)
        pixels = slide.read(-margin, -margin, width, height)
        return np.asarray(network(pixels[None].astype(np.float32)))[0].astype(np.float16)

    return encode


def revealed(pool: list[Field], picked: list[Square], what: str) -> np.ndarray:
    """The `labels` or `features` of the picked squares' patches."""
    by_name = {field.name: getattr(field, what) for field in pool}
    return np.concatenate([by_name[each.slide_id][each.window] for each in picked])


def fit(pool: list[Field], picked: list[Square]) -> Learner | None:
    """The learner, or None until two classes are labelled. It never predicts an unseen class."""
    labels = revealed(pool, picked, "labels")[::2, ::2]  # neighbours add little but time
    features = revealed(pool, picked, "features")[::2, ::2][labels != UNLABELLED]
    if len(np.unique(labels := labels[labels != UNLABELLED])) < 2:
        return None
    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread = np.maximum(spread, LEAST_SPREAD * np.median(spread))
    regression = LogisticRegression(
        C=1 / (PROBE.penalty * len(labels)), class_weight="balanced", max_iter=1000, tol=1e-3
    ).fit((features - mean) / spread, labels)
    regression.coef_ /= spread
    regression.intercept_ -= regression.coef_ @ mean

    def predict(features: np.ndarray) -> np.ndarray:
        logits = features @ regression.coef_.T + regression.intercept_
        if logits.shape[-1] == 1:
            logits = logits * [0, 1]
        odds = np.zeros((*features.shape[:-1], CLASSES))
        odds[..., regression.classes_] = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    return predict


def suggested(
    pool: list[Field], picked: list[Square], learner: Learner | None, count: int, seed: int
) -> list[Square]:
    free, taken = [], []
    for field in pool:
        grid, guess = field.grid(picked, seed), None
        if learner:
            probabilities = learner(field.features)
            classes = np.where(field.tissue, probabilities.argmax(axis=-1), NOT_TISSUE)
            certainty = np.round(255 * probabilities.max(axis=-1)) * field.tissue
            guess = Guess(classes.astype(np.uint8), certainty.astype(np.uint8), CLASSES)
        free += grid.free_squares(guess)
        taken += grid.taken_squares()
    labels = revealed(pool, picked, "labels") if picked else np.array([], int)
    patches = {name: int((labels == index).sum()) for index, name in enumerate(COLORS)}
    return [pick.square for pick in choose(free, Labelled(taken, patches, {}), count)]


def at_random(
    pool: list[Field], picked: list[Square], _: Learner | None, count: int, seed: int
) -> list[Square]:
    """Any of the squares that the picker could take before there is a model."""
    free = [square for field in pool for square in field.grid(picked, seed).free_squares(None)]
    order = np.random.default_rng([seed, len(picked)]).permutation(len(free))
    return [free[number] for number in order[:count]]


def rounds(
    pool: list[Field], strategy: Strategy, seed: int
) -> tuple[list[Square], list[Learner | None]]:
    """The squares in the order of picking, and the learner at each of the `BUDGETS`."""
    picked, learners = [], [None]
    for budget in BUDGETS:
        picked += strategy(pool, picked, learners[-1], budget - len(picked), seed)
        learners.append(fit(pool, picked))
    return picked, learners[1:]


def mean_auc(learner: Learner | None, scored: list[Field]) -> float:
    """The mean of each class's AUC against the rest, over the labelled patches."""
    if learner is None:
        return 0.5
    return auc_of([learner(each.features)[each.labels != UNLABELLED] for each in scored], scored)


def auc_of(by_field: list[np.ndarray], scored: list[Field]) -> float:
    labels = np.concatenate([each.labels[each.labels != UNLABELLED] for each in scored])
    scores = np.concatenate(by_field)
    pairs = [(scores[labels == i, i], scores[labels != i, i]) for i in np.unique(labels)]
    wins = [stats.mannwhitneyu(a, b, method="asymptotic")[0] / len(a) / len(b) for a, b in pairs]
    return float(np.mean(wins))


def curve(train: list[Field], test: list[Field], strategy: Strategy, seed: int) -> np.ndarray:
    """The mean AUC at each budget, on `test` or else averaged over folds of `train`."""
    splits = [(train, test)]
    if not test:
        has_normal = [(field.labels == CLASSES - 1).mean() > 0.1 for field in train]
        folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(train, has_normal)
        splits = [[[train[i] for i in part] for part in fold] for fold in folds]
    aucs = [
        [mean_auc(each, held) for each in rounds(pool, strategy, seed)[1]] for pool, held in splits
    ]
    return np.mean(aucs, axis=0)


def network_auc(train: list[Field], picked: list[Square], test: list[Field], seed: int) -> float:
    """The mean AUC of one small replica, trained from scratch on the picked squares."""
    start_tensorflow()
    from lungtmb.models.histology.ensemble import Ensemble
    from lungtmb.models.histology.training import train_replicas

    changes = {"replicas": 1, "fit.rounds": 1, "fit.steps_per_round": 250, "fit.seed": seed}
    changes = {f"train_histology.{key}": value for key, value in changes.items()}
    params = profile_parameters("demo", PARAMS | changes)
    used = [field for field in train if field.under(picked).any()]
    labels = [np.where(field.under(picked), field.labels, UNLABELLED) for field in used]
    slides = [tile_slide(field.file, params.tiles) for field in used]
    known, settings = annotated_classes(labels), params.train_histology
    model = Ensemble.of(
        train_replicas(slides, labels, settings), [*map(str, known)], settings.network
    )
    scores = [
        model.at_patches(tile_slide(field.file, params.tiles), field.labels != UNLABELLED, 64)[:, 0]
        for field in test
    ]
    return auc_of([each @ np.eye(CLASSES)[known] for each in scores], test)


def with_network(train: list[Field], test: list[Field], seed: int) -> dict[str, float]:
    """The network's AUC from suggested squares, and from as many and twice as many random ones."""
    ours, chance = (rounds(train, way, seed)[0] for way in (suggested, at_random))
    arms = {
        "suggested": ours[:NETWORK_SQUARES],
        "random": chance[:NETWORK_SQUARES],
        "random_twice": chance[: 2 * NETWORK_SQUARES],
    }
    return {arm: round(network_auc(train, picked, test, seed), 3) for arm, picked in arms.items()}


def area_ratios(ours: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """For each budget, the share of that area with which `ours` reaches the AUC of `chance`.

    It is infinite if it never does, and at least the first budget's share.
    """
    reached = np.maximum.accumulate(ours)
    return np.exp(np.interp(chance, reached, np.log(BUDGETS), right=np.inf)) / BUDGETS


def summary(ours: np.ndarray, chance: np.ndarray) -> list[dict[str, object]]:
    """A row for each budget, from curves as seeds by budgets. Intervals are 95%, over seeds."""
    seeds, gain = len(ours), ours - chance
    reach = stats.t.ppf(0.975, seeds - 1) * stats.sem(gain)
    draws = np.random.default_rng(0).integers(seeds, size=(2000, seeds))
    ratios = [area_ratios(ours[each].mean(axis=0), chance[each].mean(axis=0)) for each in draws]
    columns = {
        "mm2": np.multiply(BUDGETS, SIDE**2 * PATCH_MM2),
        "suggested": ours.mean(axis=0),
        "random": chance.mean(axis=0),
        "gain": gain.mean(axis=0),
        "gain_sd": gain.std(axis=0, ddof=1),
        "gain_interval": (gain.mean(axis=0) + np.outer([-1, 1], reach)).T,
        "area_ratio": area_ratios(ours.mean(axis=0), chance.mean(axis=0)),
        "area_ratio_interval": np.quantile(ratios, [0.025, 0.975], axis=0, method="nearest").T,
    }
    shown = {name: np.where(np.isinf(v), None, v.round(3)).tolist() for name, v in columns.items()}
    return [{"squares": n} | {k: v[i] for k, v in shown.items()} for i, n in enumerate(BUDGETS)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_dir", type=Path)
    parser.add_argument("--test", type=Path, metavar="DIR", help="score these fields")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100, help="lower ones shaped the picker")
    parser.add_argument("--network", type=int, default=0, metavar="SEEDS")
    parser.add_argument("--keep", type=Path, default=Path("local/suggestion"), metavar="DIR")
    given = parser.parse_args()
    if given.network and not given.test:
        parser.error("--network needs --test")
    os.environ[WORK_VARIABLE] = str(given.keep / "work")
    train = load(given.train_dir, given.keep)
    test = load(given.test, given.keep) if given.test else []
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    with threadpool_limits(1):
        curves = [[curve(train, test, way, s) for s in seeds] for way in (suggested, at_random)]
        rows = summary(*np.array(curves))
        print(*map(json.dumps, rows), sep="\n", flush=True)
        network = [with_network(train, test, seed) for seed in seeds[: given.network]]
    print(json.dumps({"seeds": given.seeds, "budgets": rows, "network": network}))
