"""The least tissue and tumour for a score, which the pipeline and the saved model share."""

import pandas as pd

from lungtmb.tmb.settings import FeatureSettings

ENOUGH_TISSUE_MM2, ENOUGH_TUMOR_MM2 = 1.0, 0.25  # the limits of the profiles for whole slides
LEAST_SHARE_OF_USUAL_TISSUE = 0.1


def area_limits(slides: pd.DataFrame, chosen: FeatureSettings) -> FeatureSettings:
    """The demo's limits suit its tiny slides, and would let a whole slide pass on a speck.

    `slides` has the training cases' rows of the `tiles` stage's table.
    """
    if slides.empty:
        return chosen
    usual_mm2 = float(slides.groupby("case_id").mm2.sum().median())
    scale = min(1, LEAST_SHARE_OF_USUAL_TISSUE * usual_mm2 / ENOUGH_TISSUE_MM2)
    raised = {
        "min_tissue_mm2": max(chosen.min_tissue_mm2, round(scale * ENOUGH_TISSUE_MM2, 2)),
        "min_tumor_mm2": max(chosen.min_tumor_mm2, round(scale * ENOUGH_TUMOR_MM2, 2)),
    }
    return chosen.model_copy(update=raised)
