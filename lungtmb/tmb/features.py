"""What stage two knows of a case's slides, from measurements pooled over them."""

from collections.abc import Iterable, Mapping, Sequence

from lungtmb.slides.settings import CELL_MM2, ClassSettings
from lungtmb.tmb.limits import why_held_back, why_too_small
from lungtmb.tmb.settings import WEAK_BLOCK, FeatureSettings
from lungtmb.tmb.spatial import Map, spatial_features

FRACTION_PREFIX = "fraction_"
FOLD_MARK = "_fold_"  # between a block of FOLD_BLOCKS and the number of a fold

Features = dict[str, float | str | None]


def image_features(
    tissue_mm2: float,
    cells: Mapping[str, int] | None,
    fold_logits: Sequence[float] | None,
    classes: ClassSettings,
    limits: FeatureSettings,
    maps: Iterable[Map] = (),
    unusable: Sequence[str | None] = (),
) -> Features:
    """Fractions and WS-S1 logits, or under `unscored` the reason why there are none.

    `cells` or `fold_logits` is None if the study lacks that network. Empty logits mean that
    no tile held enough tissue. `maps` index the keys of `cells`, and are read only for
    spatial features. `unusable` has, for each slide, why it cannot be scored or None.
    """
    seen_mm2 = 0 if fold_logits == [] else tissue_mm2
    tumor_mm2 = None if cells is None else _tumor_cells(cells, classes) * CELL_MM2
    if reason := why_held_back(unusable) or why_too_small(seen_mm2, tumor_mm2, limits):
        return {"unscored": reason}
    features = fold_features(WEAK_BLOCK, fold_logits or [])
    if cells is None:
        return features
    features |= fractions(cells, classes)
    if limits.spatial.enabled:
        features |= spatial_features(maps, list(cells), classes.tumor, limits.spatial)
    return features


def fold_features(block: str, logits: Sequence[float]) -> Features:
    """A block's features from the logits of its fold models, followed by its final model's."""
    names = [*(f"{block}{FOLD_MARK}{fold}" for fold in range(len(logits) - 1)), block]
    return dict(zip(names, logits, strict=False))


def fractions(cells: Mapping[str, int], classes: ClassSettings) -> Features:
    """Tumour patterns as shares of the tumour, and the other classes as shares of the tissue."""
    tumor_cells = _tumor_cells(cells, classes)
    shares: Features = {}
    for name in classes.names:
        whole = tumor_cells if name in classes.tumor else sum(cells.values())
        # A class that the model lacks was not looked for, which is not the same as 0.
        shares[FRACTION_PREFIX + name] = cells[name] / whole if name in cells and whole else None
    return shares


def _tumor_cells(cells: Mapping[str, int], classes: ClassSettings) -> int:
    return sum(cells.get(name, 0) for name in classes.tumor)
