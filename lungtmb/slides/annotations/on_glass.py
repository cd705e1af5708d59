"""Catches annotations that fit within a slide and yet belong to another, or to another scale."""

from pathlib import Path

import numpy as np

from lungtmb.pipeline.checksums import confirm_unchanged
from lungtmb.pipeline.store import cached
from lungtmb.slides.annotations.overlaps import Labels
from lungtmb.slides.formats import companion_files
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.slides.settings import ClassSettings
from lungtmb.slides.tissue.masks import Mask
from lungtmb.slides.tissue.survey import in_sight_of, survey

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


def stored_tissue(file: SlideFile) -> tuple[Mask, str | None]:
    """The slide's tissue, and why it is unusable. Stored, as it may have many annotation files."""

    def write_tissue(folder: Path) -> None:
        found = survey(Slide(file.path, file.mpp))
        np.savez_compressed(folder / "tissue.npz", tissue=found.tissue, why=found.unusable or "")
        confirm_unchanged(file.path, file.md5, companion_files(file.path))

    with np.load(cached("tissue", (file.md5, file.mpp), write_tissue) / "tissue.npz") as saved:
        return np.asarray(saved["tissue"]), str(saved["why"]) or None
