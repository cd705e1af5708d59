"""Simulated raters, who trace a slide's regions imperfectly."""

from typing import Any

import numpy as np
import shapely

from lungtmb.synthetic.layout import Layout
from lungtmb.synthetic.shapes import grow, ripple

RATERS = ("simulated_rater_1", "simulated_rater_2", "simulated_rater_3")

# The chance that a rater gives a whole region each wrong name.
MISTAKES = {
    "acinar": {"cribriform": 0.04, "papillary": 0.03, "lepidic": 0.03},
    "lepidic": {"acinar": 0.05, "papillary": 0.04, "other": 0.01},
    "solid": {"cribriform": 0.05, "acinar": 0.02},
    "papillary": {"micropapillary": 0.05, "acinar": 0.03, "lepidic": 0.03},
    "micropapillary": {"papillary": 0.1},
    "cribriform": {"acinar": 0.07, "solid": 0.04},
    "necrosis": {"other": 0.02},
    "leukocytes": {"other": 0.03},
    "other": {"leukocytes": 0.01, "lepidic": 0.01},
}
BORDER_WOBBLE_UM = 3.0
BORDER_WAVELENGTH_UM = 110.0
MARGIN_UM = 1.0  # keeps neighbours apart once their vertices are thinned and rounded


def annotate(rng: np.random.Generator, layout: Layout, um_per_px: float) -> dict[str, Any]:
    """One rater's GeoJSON, as QuPath exports it, in pixels of `um_per_px`."""
    labels = np.array([_name_given(rng, label) for label in layout.labels])
    regions = ripple(rng, layout.regions, BORDER_WOBBLE_UM, BORDER_WAVELENGTH_UM)
    regions = shapely.buffer(regions, MARGIN_UM, join_style="bevel")  # so that neighbours fuse
    slide = shapely.box(0, 0, *layout.size_um)
    features = []
    for label in np.unique(labels):
        traced = shapely.union_all(regions[labels == label]) & slide
        outlines_um = shapely.simplify(grow(traced, -2 * MARGIN_UM), MARGIN_UM / 2)
        outlines_px = shapely.transform(outlines_um, lambda xy: xy / um_per_px)
        polygons = shapely.get_parts(shapely.set_precision(outlines_px, 1))
        features += [_feature(polygon, label) for polygon in polygons if not polygon.is_empty]
    return {"type": "FeatureCollection", "features": features}


def _name_given(rng: np.random.Generator, label: str) -> str:
    chances = MISTAKES[label] | {label: 1 - sum(MISTAKES[label].values())}
    return str(rng.choice(list(chances), p=list(chances.values())))


def _feature(polygon: shapely.Polygon, label: str) -> dict[str, Any]:
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(polygon),
        "properties": {"objectType": "annotation", "classification": {"name": label}},
    }
