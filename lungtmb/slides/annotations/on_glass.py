"""Catches annotations that fit within a slide and yet belong to another, or to another scale."""

import numpy as np

from lungtmb.slides.annotations.overlaps import Labels
from lungtmb.slides.settings import ClassSettings
from lungtmb.slides.tissue.masks import Mask
from lungtmb.slides.tissue.survey import in_sight_of

MAX_GLASS_SHARE = 0.5


def glass_fault(labels: Labels, tissue: Mask, classes: ClassSettings) -> str | None:
    """Only tumour counts, since another class may stand for the background."""
    tumor = np.isin(labels, [classes.names.index(name) for name in classes.tumor])
    share = int((tumor & ~in_sight_of(tissue)).sum()) / max(int(tumor.sum()), 1)
    if share <= MAX_GLASS_SHARE:
        return None
    return (
        f"{share:.0%} of its tumour lies far from any H&E tissue, as if of another slide or "
        "scale, or an inverted mask; look at it with `lungtmb inspect`, then correct or remove it"
    )
