"""How tumour, leukocytes and necrosis lie in relation to each other in a case's maps."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lungtmb.slides.settings import NOT_TISSUE, PATCH_MM2, PATCH_PX
from lungtmb.tmb.blocks import spatial_column
from lungtmb.tmb.settings import SpatialSettings

Map = NDArray[np.uint8]
Mask = NDArray[np.bool_]

MM_PER_MM2 = PATCH_PX / 1000 / PATCH_MM2  # of one patch's side for each patch's area


def spatial_features(
    maps: Iterable[Map], classes: Sequence[str], tumor: Sequence[str], settings: SpatialSettings
) -> dict[str, float | None]:
    """A case's spatial features by column, or none at all if its maps hold no tumour.

    `classes` are those that the maps index. Counts are added over the maps before they are divided,
    so a slide weighs by its size. A feature is None if it needs a class that the model lacks.
    """
    index = {name: position for position, name in enumerate(classes)}
    patterns = [index[name] for name in tumor if name in index]
    leukocytes, necrosis = (
        index.get(name or "") for name in (settings.leukocytes, settings.necrosis)
    )
    counts: Counter[str] = Counter()
    pattern_patches = np.zeros(len(patterns), int)
    for patches in maps:
        is_tumor = np.zeros(patches.shape, bool)
        for position, pattern in enumerate(patterns):
            is_pattern = patches == pattern
            pattern_patches[position] += np.count_nonzero(is_pattern)
            is_tumor |= is_pattern
        counts.update(_contacts(patches, is_tumor, necrosis))
        if leukocytes is not None:
            counts.update(_nearness(patches, is_tumor, leukocytes, settings.near_um / PATCH_PX))
    counts["tumor"] = int(pattern_patches.sum())
    if not counts["tumor"]:
        return {}

    def share(part: str, whole: str) -> float:
        return counts[part] / max(counts[whole], 1)  # none of nothing is 0

    shares = pattern_patches[pattern_patches > 0] / counts["tumor"]
    knows_leukocytes, knows_patterns = leukocytes is not None, len(patterns) > 1
    features = {
        "leukocytes_near_tumor": (share("margin_leukocytes", "margin"), knows_leukocytes),
        "tumor_near_leukocytes": (share("tumor_near_leukocytes", "tumor"), knows_leukocytes),
        "necrosis_at_border": (share("necrotic_border", "border"), necrosis is not None),
        "border_mm_per_mm2": (share("border", "tumor") * MM_PER_MM2, len(patterns) < len(classes)),
        "pattern_entropy_bits": (float(shares @ np.log2(1 / shares)), knows_patterns),
        "pattern_mixing": (share("mixed_contacts", "tumor_contacts"), knows_patterns),
    }
    return {spatial_column(name): x if known else None for name, (x, known) in features.items()}


def _contacts(patches: Map, is_tumor: Mask, necrosis: int | None) -> Counter[str]:
    """Sides shared by two patches. The edge of the tissue is a cut, and so no tumour border."""
    counts: Counter[str] = Counter()
    for first, second in _neighbours():
        both = is_tumor[first] & is_tumor[second]
        counts["tumor_contacts"] += int(np.count_nonzero(both))
        counts["mixed_contacts"] += int(
            np.count_nonzero(both & (patches[first] != patches[second]))
        )
        for inner, outer in ((first, second), (second, first)):
            beyond = patches[outer][is_tumor[inner] & ~is_tumor[outer]]
            counts["border"] += int(np.count_nonzero(beyond != NOT_TISSUE))
            counts["necrotic_border"] += int(np.count_nonzero(beyond == necrosis))
    return counts


def _neighbours() -> Iterator[tuple[tuple[slice, slice], tuple[slice, slice]]]:
    yield np.s_[:-1, :], np.s_[1:, :]
    yield np.s_[:, :-1], np.s_[:, 1:]


def _nearness(patches: Map, is_tumor: Mask, leukocytes: int, radius_patches: float) -> Counter[str]:
    is_leukocyte = patches == leukocytes
    margin = within(is_tumor, radius_patches) & ~is_tumor & (patches != NOT_TISSUE)
    masks = {
        "margin": margin,
        "margin_leukocytes": margin & is_leukocyte,
        "tumor_near_leukocytes": within(is_leukocyte, radius_patches) & is_tumor,
    }
    return Counter({name: int(np.count_nonzero(mask)) for name, mask in masks.items()})


def within(mask: Mask, radius_patches: float) -> Mask:
    """The patches whose centre is at most this far from the centre of one in `mask`.

    Builds the disc from its rows. A distance transform would take some 30 bytes a patch.
    """
    near, widened, reach = np.zeros_like(mask), mask.copy(), 0
    for rows in range(min(int(radius_patches), len(mask) - 1), -1, -1):
        while reach < int(math.sqrt(radius_patches**2 - rows**2)):
            reach += 1
            widened[:, reach:] |= mask[:, :-reach]
            widened[:, :-reach] |= mask[:, reach:]
        near[rows:] |= widened[: len(mask) - rows]
        near[: len(mask) - rows] |= widened[rows:]
    return near
