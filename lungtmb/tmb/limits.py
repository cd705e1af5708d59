"""Which cases get an image-based score: the one rule of the pipeline and of `predict`."""

from collections.abc import Collection, Sequence
from statistics import median

from pydantic import NonNegativeFloat

from lungtmb.settings import Settings
from lungtmb.tmb.settings import FeatureSettings, SpatialSettings

# The default limits lie between these, which suit small fields and whole slides.
SPECK_TISSUE_MM2, SPECK_TUMOR_MM2 = 0.02, 0.01
ENOUGH_TISSUE_MM2, ENOUGH_TUMOR_MM2 = 1.0, 0.25
LEAST_SHARE_OF_USUAL_TISSUE = 0.1


class ChosenFeatureSettings(Settings):
    """`features` in `params.yaml`, where None leaves a limit to `area_limits`."""

    min_tissue_mm2: NonNegativeFloat | None = None
    min_tumor_mm2: NonNegativeFloat | None = None
    spatial: SpatialSettings = SpatialSettings()


def area_limits(training_mm2: Collection[float], chosen: ChosenFeatureSettings) -> FeatureSettings:
    """The chosen limits, and for one left open a limit that suits the training cases' tissue."""
    tissue, tumor = chosen.min_tissue_mm2, chosen.min_tumor_mm2
    if tissue is None:
        suited = LEAST_SHARE_OF_USUAL_TISSUE * median(training_mm2) if training_mm2 else 0
        tissue = min(max(round(suited, 2), SPECK_TISSUE_MM2), ENOUGH_TISSUE_MM2)
    if tumor is None:  # never so high that it would undo a low limit on tissue
        suited = tissue * ENOUGH_TUMOR_MM2 / ENOUGH_TISSUE_MM2
        tumor = min(max(round(suited, 2), SPECK_TUMOR_MM2), ENOUGH_TUMOR_MM2, tissue)
    return FeatureSettings(min_tissue_mm2=tissue, min_tumor_mm2=tumor, spatial=chosen.spatial)


def why_held_back(unusable: Sequence[str | None]) -> str | None:
    """Why a case's slides rule out any score, from each slide's reason or None.

    One unusable slide is enough, as it may be a bad scan of the very slide that mattered.
    """
    if not (reasons := sorted(filter(None, unusable))):
        return None
    return reasons[0] if len(reasons) == len(unusable) else f"on one of its slides, {reasons[0]}"


def why_too_small(
    tissue_mm2: float, tumor_mm2: float | None, limits: FeatureSettings
) -> str | None:
    """Which area, over all of a case's slides, is too small. `tumor_mm2` is None without maps."""
    areas = {
        "too little tissue": (tissue_mm2, limits.min_tissue_mm2),
        "too little tumour": (tumor_mm2, limits.min_tumor_mm2),
    }
    for reason, (mm2, least_mm2) in areas.items():
        # Rounded, so that the order in which slides were added up cannot decide.
        if mm2 is not None and (mm2 == 0 or round(mm2, 6) < least_mm2):
            return reason
    return None
